// Work that moves elements: joining arrays, and picking or adding by index.
#include <algorithm>
#include <numeric>

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

// Calls `body(place in the table, place in the values, how many follow on in both)`.
template <class Index, class Body>
void for_each_run_of(const work::Indexing& w, const Index* indices, const Body& body) {
  const auto [outer, length, inner] = w.table;
  const int64_t count = w.count;
  for (const int64_t index : std::span(indices, w.index_count())) {
    if (index < 0 || index >= length) throw Error(w.bad_index(index));
  }
  if (inner == 0 || count == 0) return;
  int64_t value = 0;
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t j = 0; j < count; ++j) {
      if (w.along) {
        for (int64_t i = 0; i < inner; ++i, ++value) {
          body((o * length + indices[value]) * inner + i, value, 1);
        }
      } else {
        body((o * length + indices[j]) * inner, value, inner);
        value += inner;
      }
    }
  }
}

template <class Body>
void for_each_run(const work::Indexing& w, const void* indices, const Body& body) {
  switch (w.index_dtype) {
    case DType::u8: return for_each_run_of(w, static_cast<const std::uint8_t*>(indices), body);
    case DType::i32: return for_each_run_of(w, static_cast<const std::int32_t*>(indices), body);
    default: return for_each_run_of(w, static_cast<const int64_t*>(indices), body);
  }
}

}  // namespace

std::unique_ptr<Launch> prepare(const work::Concat& work, Context& context) {
  const int64_t total = std::reduce(work.lengths.begin(), work.lengths.end());
  if (work.outer == 0) return nothing_to_do();
  return launch_of([w = work, total, gather = context.kernels.gather(work.dtype)](Buffers io) {
    auto* out = static_cast<std::byte*>(io.back());
    for (std::size_t part = 0; part < w.lengths.size(); ++part) {
      const int64_t length = w.lengths[part];
      if (length == 0) continue;
      // A single column is copied faster as a broadcast than as many one-element rows.
      gather(out, total, {io[part], length, length == 1 ? 0 : 1}, w.outer, length);
      out += length * size_of(w.dtype);
    }
  });
}

std::unique_ptr<Launch> prepare(const work::Take& work, Context& /*context*/) {
  return launch_of([w = work](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      const auto* table = static_cast<const T*>(io[0]);
      auto* values = static_cast<T*>(io[2]);
      for_each_run(w, io[1], [=](int64_t entry, int64_t value, int64_t count) {
        if (count == 1) {
          values[value] = table[entry];
        } else {
          std::copy_n(table + entry, count, values + value);
        }
      });
    });
  });
}

std::unique_ptr<Launch> prepare(const work::ScatterAdd& work, Context& context) {
  const Map add = context.kernels.map(Fn::add, work.dtype, work.dtype);
  return launch_of([w = work, add](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      const auto* values = static_cast<const T*>(io[0]);
      auto* table = static_cast<T*>(io[2]);
      std::fill_n(table, w.table.outer * w.table.length * w.table.inner, T{0});
      for_each_run(w, io[1], [=](int64_t entry, int64_t value, int64_t count) {
        if (count == 1) {
          table[entry] = fold<Fold::sum>(table[entry], values[value]);
        } else {
          add(table + entry, table + entry, values + value, nullptr, count);
        }
      });
    });
  });
}

}  // namespace tutti::detail::cpu
