// The reference device, against which the tests check every other. It has plain loops that
// accumulate in double. It is written to be obviously right, so unlike the others it allocates
// while it runs.
#include "device/device.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/interruption.hpp"
#include "core/message.hpp"
#include "device/philox.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail {
namespace {

using Buffers = std::span<void* const>;
using std::int64_t;

Number reduced(ReduceOp op, Number a, Number b) {
  return with_reduce_op(op, [&](auto which) {
    return a.is_integer ? Number(reduce_pair<which()>(a.integer, b.integer))
                        : Number(reduce_pair<which()>(a.real, b.real));
  });
}

// Calls `body(o, i)` for every line along the middle axis.
template <class Body>
void for_each_line(const AxisSplit& extents, const Body& body) {
  for (int64_t o = 0; o < extents.outer && extents.inner > 0; ++o) {
    for (int64_t i = 0; i < extents.inner; ++i) body(o, i);
  }
}

int64_t at(const AxisSplit& extents, int64_t o, int64_t j, int64_t i) {
  return (o * extents.length + j) * extents.inner + i;
}

// Checks the indices, then calls `body(offset in the table, offset in the values)` for every value.
template <class Body>
void for_each_pick(const work::Indexing& w, const void* indices, const Body& body) {
  for (int64_t j = 0; j < w.index_count(); ++j) {
    const int64_t index = load(w.index_dtype, indices, j).integer;
    if (index < 0 || index >= w.table.length) throw w.bad_index(index);
  }
  if (w.count == 0) return;
  for_each_line(w.table, [&](int64_t o, int64_t i) {
    for (int64_t j = 0; j < w.count; ++j) {
      const int64_t value = (o * w.count + j) * w.table.inner + i;
      body(at(w.table, o, load(w.index_dtype, indices, w.along ? value : j).integer, i), value);
    }
  });
}

bool is_better(Number a, Number b, bool largest) {
  if (a.is_integer) return largest ? a.integer > b.integer : a.integer < b.integer;
  if (std::isnan(a.real) || std::isnan(b.real)) return !std::isnan(b.real);
  return largest ? a.real > b.real : a.real < b.real;
}

struct Interpreter {
  Buffers io;
  const MicroBatch& micro_batch;

  // This takes the kinds that have no overload below.
  void operator()(const auto& w) const { reference::interpret(w, io); }

  void operator()(const work::Iota& w) const {
    int64_t before = 0;
    if (w.rows_before == work::RowsBefore::in_worker) before = micro_batch.first_in_worker;
    if (w.rows_before == work::RowsBefore::in_team) before = micro_batch.first_in_team;
    for (int64_t i = 0; i < w.count; ++i) store(w.dtype, io[0], i, Number(i + w.per_row * before));
  }

  void operator()(const work::Uniform& w) const {
    const int64_t first = w.per_row ? micro_batch.first_in_team : 0;
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      for (int64_t r = 0; r < w.extents.length; ++r) {
        const int64_t row = w.indexed ? load(DType::i64, io[0], r).integer : first + r;
        const auto position = (std::uint64_t(o * w.team_rows) + row) * w.extents.inner + i;
        const std::uint64_t key = micro_batch.random_key;
        const double number = w.dtype == DType::f64 ? uniform_at<double>(key, w.ordinal, position)
                                                    : uniform_at<float>(key, w.ordinal, position);
        store(w.dtype, io.back(), at(w.extents, o, r, i),
              w.dtype == DType::boolean ? Number(number >= w.threshold) : Number(number));
      }
    });
  }

  void operator()(const work::Copy& /*w*/) const { broken_invariant(); }

  void operator()(const work::Concat& w) const {
    int64_t next = 0;
    for (int64_t o = 0; o < w.outer; ++o) {
      for (std::size_t part = 0; part < w.lengths.size(); ++part) {
        for (int64_t i = 0; i < w.lengths[part]; ++i) {
          store(w.dtype, io.back(), next++, load(w.dtype, io[part], o * w.lengths[part] + i));
        }
      }
    }
  }

  void operator()(const work::Reduction& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      Number total = identity(w.reduce_op, w.result_dtype());
      for (int64_t j = 0; j < w.extents.length; ++j) {
        total = reduced(w.reduce_op, total, load(w.dtype, io[0], at(w.extents, o, j, i)));
      }
      store(w.result_dtype(), io[1], o * w.extents.inner + i, total);
    });
  }

  void operator()(const work::Cumsum& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      Number total = identity(ReduceOp::sum, w.dtype);
      for (int64_t j = 0; j < w.extents.length; ++j) {
        const int64_t index = at(w.extents, o, w.reverse ? w.extents.length - 1 - j : j, i);
        total = reduced(ReduceOp::sum, total, load(w.dtype, io[0], index));
        store(w.dtype, io[1], index, total);
      }
    });
  }

  void operator()(const work::TopIndices& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      std::vector<int64_t> order(w.extents.length);
      std::iota(order.begin(), order.end(), 0);
      const auto x = [&](int64_t j) { return load(w.dtype, io[0], at(w.extents, o, j, i)); };
      std::ranges::sort(order, [&](int64_t a, int64_t b) {
        return is_better(x(a), x(b), w.largest) || (a < b && !is_better(x(b), x(a), w.largest));
      });
      for (int64_t j = 0; j < w.k; ++j) {
        store(DType::i64, io[1], (o * w.k + j) * w.extents.inner + i, Number(order[j]));
      }
    });
  }

  void operator()(const work::Argsort& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      std::vector<int64_t> order(w.extents.length);
      std::iota(order.begin(), order.end(), 0);
      const auto x = [&](int64_t j) { return load(w.dtype, io[0], at(w.extents, o, j, i)); };
      std::ranges::sort(order, [&](int64_t a, int64_t b) {
        if (is_better(x(a), x(b), true)) return w.descending;
        return is_better(x(b), x(a), true) ? !w.descending : a < b;
      });
      for (int64_t j = 0; j < w.extents.length; ++j)
        store(DType::i64, io[1], at(w.extents, o, j, i), Number(order[j]));
    });
  }

  void operator()(const work::LinearScan& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      Number state = *represent(Number(w.initial), w.dtype);
      for (int64_t j = 0; j < w.extents.length; ++j) {
        const int64_t entry = at(w.extents, o, w.reverse ? w.extents.length - 1 - j : j, i);
        store(w.dtype, io[2], entry, state);
        state = reduced(ReduceOp::prod, state, load(w.dtype, io[0], entry));
        state = reduced(ReduceOp::sum, state, load(w.dtype, io[1], entry));
      }
    });
  }

  void operator()(const work::Matmul& w) const {
    with_any_type(w.dtype, [&]<class T>(T) {
      using Sum = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;
      const auto wide = [](T element) {
        return static_cast<Sum>(static_cast<Widened<T>>(element));
      };
      const auto* a = static_cast<const T*>(io[0]);
      const auto* b = static_cast<const T*>(io[1]);
      for (int64_t s = 0, out = 0; s < w.batch; ++s, a += w.m * w.k, b += w.k * w.n) {
        for (int64_t i = 0; i < w.m; ++i) {
          interruption_point();
          for (int64_t j = 0; j < w.n; ++j, ++out) {
            Sum sum = w.has_bias ? wide(static_cast<const T*>(io[2])[j]) : 0;
            for (int64_t p = 0; p < w.k; ++p) {
              sum += wide(a[w.transpose_a ? p * w.m + i : i * w.k + p]) *
                     wide(b[w.transpose_b ? j * w.k + p : p * w.n + j]);
            }
            Number total(
                static_cast<std::conditional_t<std::is_integral_v<T>, int64_t, double>>(sum));
            if (w.accumulate)
              total = reduced(ReduceOp::sum, total, load(w.result_dtype(), io[2], out));
            store(w.result_dtype(), io.back(), out, total);
          }
        }
      }
    });
  }

  void operator()(const work::Elementwise& w) const { reference::interpret(w, io, micro_batch); }
  void operator()(const work::Attention& w) const { reference::interpret(w, io, micro_batch); }

  void operator()(const work::Take& w) const {
    for_each_pick(w, io[1], [&](int64_t entry, int64_t value) {
      store(w.dtype, io[2], value, load(w.dtype, io[0], entry));
    });
  }

  void operator()(const work::ScatterAdd& w) const {
    std::vector<Number> table(w.table.outer * w.table.length * w.table.inner,
                              identity(ReduceOp::sum, w.dtype));
    for (int64_t i = 0; w.accumulate && i < std::ssize(table); ++i)
      table[i] = load(w.dtype, io[2], i);
    for_each_pick(w, io[1], [&](int64_t entry, int64_t value) {
      table[entry] = reduced(ReduceOp::sum, table[entry], load(w.dtype, io[0], value));
    });
    for (int64_t i = 0; i < std::ssize(table); ++i) store(w.dtype, io[2], i, table[i]);
  }

  void operator()(const work::LogSoftmax& w) const {
    for_each_line(w.extents, [&](int64_t o, int64_t i) {
      const auto x = [&](int64_t j) { return load(w.dtype, io[0], at(w.extents, o, j, i)).real; };
      auto top = identity<double>(ReduceOp::max);
      for (int64_t j = 0; j < w.extents.length; ++j) top = reduce_pair<ReduceOp::max>(top, x(j));
      double total = 0;
      for (int64_t j = 0; j < w.extents.length; ++j) total += std::exp(x(j) - top);
      for (int64_t j = 0; j < w.extents.length; ++j) {
        store(w.dtype, io[1], at(w.extents, o, j, i), Number(x(j) - top - std::log(total)));
      }
    });
  }
};

class ReferenceDevice final : public Device {
 public:
  std::string describe() const override { return "reference"; }
  std::unique_ptr<Launch> prepare(const Work& work) override {
    return launch_of(
        [this, work](Buffers io) { std::visit(Interpreter{io, micro_batch()}, work); });
  }
};

}  // namespace

std::unique_ptr<Device> open_reference_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace tutti::detail
