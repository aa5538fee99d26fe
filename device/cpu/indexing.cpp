// Copy, Concat, Take and ScatterAdd, which move elements to other positions.
#include <algorithm>
#include <numeric>

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

// Checks the indices. Then calls `body(offset in the table, offset in the values, count)` for each
// run of `count` elements that are consecutive in both.
template <class Index, class Body>
void for_each_run_of(const work::Indexing& w, const Index* indices, const Body& body) {
  const auto [outer, length, inner] = w.table;
  const int64_t count = w.count;
  for (const int64_t index : std::span(indices, w.index_count())) {
    if (index < 0 || index >= length) throw w.bad_index(index);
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
    case DType::i64: return for_each_run_of(w, static_cast<const int64_t*>(indices), body);
    default: unsupported_dtype(w.index_dtype);
  }
}

int64_t entries_of(const work::ScatterAdd& w) {
  return (w.rows ? w.rows->count : w.table.outer * w.table.length) * w.table.inner;
}

// The same, for the runs that reach the output.
template <class Body>
void for_each_added_run(const work::ScatterAdd& w, const void* indices, const Body& body) {
  const int64_t first = w.rows ? w.rows->first * w.table.inner : 0;
  const auto entries = static_cast<std::uint64_t>(entries_of(w));
  for_each_run(w, indices, [&](int64_t entry, int64_t value, int64_t count) {
    if (static_cast<std::uint64_t>(entry - first) < entries) body(entry - first, value, count);
  });
}

// An f32 scatter-add in which one entry may get very many values. It adds in f32, and counts the
// terms of each run of entries. After every longest_f32_sum terms it flushes the run to totals in
// f64. A run gets its totals at its first flush, so they need at most values / longest_f32_sum.
class LongScatterAdd final : public Launch {
 public:
  LongScatterAdd(const work::ScatterAdd& work, Context& context)
      : w_(work),
        scratch_(context.scratch),
        add_(context.kernels.map(Fn::add, DType::f32, DType::f32)),
        flush_sums_(context.kernels.flush_sums),
        run_(work.along ? 1 : work.table.inner),
        runs_(entries_of(work) / run_) {
    const int64_t values = work.table.outer * work.count * work.table.inner;
    const int64_t totals = std::min(runs_ * run_, values / work::longest_f32_sum);
    scratch_.reserve(runs_ * sizeof(Counter) + totals * sizeof(double));
  }

  void run(Buffers io) override {
    const auto* values = static_cast<const float*>(io[0]);
    auto* table = static_cast<float*>(io[2]);
    auto* counters = scratch_.data<Counter>();
    auto* next_totals = reinterpret_cast<double*>(counters + runs_);
    if (!w_.accumulate) std::fill_n(table, runs_ * run_, 0);
    std::fill_n(counters, runs_, Counter{});
    for_each_added_run(w_, io[1], [&](int64_t entry, int64_t value, int64_t count) {
      if (count == 1) {
        table[entry] += values[value];
      } else {
        add_(table + entry, table + entry, values + value, nullptr, count);
      }
      Counter& counter = counters[count == 1 ? entry : entry / count];
      if (++counter.terms % work::longest_f32_sum != 0) return;
      if (counter.totals == nullptr)
        next_totals = std::fill_n(counter.totals = next_totals, count, 0);
      flush_sums_(counter.totals, table + entry, count);
    });
    for (const Counter& counter : std::span(counters, runs_)) {
      for (int64_t i = 0; counter.totals != nullptr && i < run_; ++i)
        table[i] = static_cast<float>(counter.totals[i] + table[i]);
      table += run_;
    }
  }

 private:
  struct Counter {
    int64_t terms;
    double* totals;
  };

  work::ScatterAdd w_;
  Scratch& scratch_;
  MapKernel add_;
  decltype(Kernels::flush_sums) flush_sums_;
  int64_t run_, runs_;
};

}  // namespace

std::unique_ptr<Launch> prepare(const work::Copy& work, Context& context) {
  return launch_of([w = work, strided_copy = context.kernels.strided_copy(work.dtype)](Buffers io) {
    strided_copy(io[1], w.to_stride, {io[0], w.from_stride, 1}, w.rows, w.columns);
  });
}

std::unique_ptr<Launch> prepare(const work::Concat& work, Context& context) {
  const int64_t total = std::reduce(work.lengths.begin(), work.lengths.end());
  if (work.outer == 0) return empty_launch();
  return launch_of(
      [w = work, total, strided_copy = context.kernels.strided_copy(work.dtype)](Buffers io) {
        auto* out = static_cast<std::byte*>(io.back());
        for (std::size_t part = 0; part < w.lengths.size(); ++part) {
          const int64_t length = w.lengths[part];
          if (length == 0) continue;
          // A single column is copied faster as a broadcast than as many one-element rows.
          strided_copy(out, total, {io[part], length, length == 1 ? 0 : 1}, w.outer, length);
          out += length * size_of(w.dtype);
        }
      });
}

std::unique_ptr<Launch> prepare(const work::Take& work, Context& /*context*/) {
  return launch_of([w = work](Buffers io) {
    with_any_type(w.dtype, [&]<class T>(T) {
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
  if (work.dtype == DType::f32 && work.count > work::longest_f32_sum && work.table.inner > 0)
    return std::make_unique<LongScatterAdd>(work, context);
  const MapKernel add = context.kernels.map(Fn::add, work.dtype, work.dtype);
  return launch_of([w = work, add](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      const auto* values = static_cast<const T*>(io[0]);
      auto* table = static_cast<T*>(io[2]);
      if (!w.accumulate) std::fill_n(table, entries_of(w), T{0});
      for_each_added_run(w, io[1], [=](int64_t entry, int64_t value, int64_t count) {
        if (count == 1) {
          table[entry] = reduce_pair<ReduceOp::sum>(table[entry], values[value]);
        } else {
          add(table + entry, table + entry, values + value, nullptr, count);
        }
      });
    });
  });
}

}  // namespace tutti::detail::cpu
