// Reduction, Cumsum, LinearScan, TopIndices and LogSoftmax. Each works along the middle axis of
// [outer, length, inner]. A line is the `length` elements that share an outer and an inner index.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

template <class T>
bool is_better(T a, T b, bool largest) {
  const bool beyond = largest ? a > b : a < b;
  if constexpr (std::is_floating_point_v<T>) return beyond || (std::isnan(a) && !std::isnan(b));
  return beyond;
}

// Writes the positions of the `k` best elements of a line. `order` is scratch for `k` positions.
template <class T>
void top_of_line(const work::TopIndices& w, const T* line, int64_t* out, int64_t* order) {
  const int64_t stride = w.extents.inner;
  const auto precedes = [&](int64_t i, int64_t j) {
    const T a = line[i * stride];
    const T b = line[j * stride];
    return is_better(a, b, w.largest) || (i < j && !is_better(b, a, w.largest));
  };
  // A heap of the best so far, with the worst of them on top.
  const std::span heap(order, w.k);
  std::iota(heap.begin(), heap.end(), 0);
  std::ranges::make_heap(heap, precedes);
  for (int64_t j = w.k; j < w.extents.length; ++j) {
    if (!is_better(line[j * stride], line[heap[0] * stride], w.largest)) continue;
    std::ranges::pop_heap(heap, precedes);
    heap.back() = j;
    std::ranges::push_heap(heap, precedes);
  }
  std::ranges::sort_heap(heap, precedes);
  for (int64_t j = 0; j < w.k; ++j) out[j * stride] = heap[j];
}

template <class T>
int64_t best_of_line(const work::TopIndices& w, const T* line) {
  int64_t position = 0;
  T best = line[0];
  for (int64_t j = 1; j < w.extents.length; ++j) {
    const T next = line[j * w.extents.inner];
    const bool wins = is_better(next, best, w.largest);
    position = wins ? j : position;
    best = wins ? next : best;
  }
  return position;
}

// `totals` is scratch for `inner` running sums. They have 64 bits, so a long f32 line stays
// accurate.
template <class T, class Total>
void scan(const work::Cumsum& w, const T* in, T* out, Total* totals) {
  const auto [outer, length, inner] = w.extents;
  for (int64_t o = 0; o < outer; ++o) {
    std::fill_n(totals, inner, Total{0});
    for (int64_t j = 0; j < length; ++j) {
      const int64_t row = (o * length + (w.reverse ? length - 1 - j : j)) * inner;
      for (int64_t i = 0; i < inner; ++i) {
        totals[i] += static_cast<Total>(in[row + i]);
        out[row + i] = static_cast<T>(totals[i]);
      }
    }
  }
}

// `states` is scratch for `inner` running states.
template <class T, class State>
void linear_scan(const work::LinearScan& w, const T* a, const T* b, T* out, State* states) {
  const auto [outer, length, inner] = w.extents;
  for (int64_t o = 0; o < outer; ++o) {
    std::fill_n(states, inner, static_cast<State>(w.initial));
    for (int64_t j = 0; j < length; ++j) {
      const int64_t row = (o * length + (w.reverse ? length - 1 - j : j)) * inner;
      for (int64_t i = 0; i < inner; ++i) {
        out[row + i] = static_cast<T>(states[i]);
        states[i] = static_cast<State>(a[row + i]) * states[i] + static_cast<State>(b[row + i]);
      }
    }
  }
}

// Computes y - log(sum(exp(y))), where y = x - max(x), so that exp cannot overflow. It takes
// several outer entries at a time, so that short lines still fill the vectors of exp and log.
class LogSoftmaxLaunch final : public Launch {
 public:
  LogSoftmaxLaunch(const work::LogSoftmax& w, Context& context)
      : scratch_(context.scratch),
        extents_(w.extents),
        size_(static_cast<int64_t>(size_of(w.dtype))),
        group_(
            std::clamp<int64_t>(2048 / (w.extents.length * w.extents.inner), 1, w.extents.outer)),
        max_(context.kernels.reduce(ReduceOp::max, w.dtype)),
        sum_(context.kernels.reduce(ReduceOp::sum, w.dtype)),
        sub_(context.kernels.map(Fn::sub, w.dtype, w.dtype)),
        exp_(context.kernels.map(Fn::exp, w.dtype, w.dtype)),
        log_(context.kernels.map(Fn::log, w.dtype, w.dtype)),
        copy_(context.kernels.strided_copy(w.dtype)) {
    context.scratch.reserve(group_ * (extents_.length + 1) * extents_.inner * size_);
  }

  void run(Buffers io) override {
    const int64_t entry = extents_.length * extents_.inner;
    auto* whole = scratch_.data();
    auto* per_line = whole + group_ * entry * size_;
    for (int64_t o = 0; o < extents_.outer; o += group_) {
      const AxisSplit part{std::min(group_, extents_.outer - o), extents_.length, extents_.inner};
      const auto* in = static_cast<const std::byte*>(io[0]) + o * entry * size_;
      auto* out = static_cast<std::byte*>(io[1]) + o * entry * size_;
      const int64_t count = part.outer * entry;
      max_(per_line, in, part);
      broadcast(whole, per_line, part);
      sub_(out, in, whole, nullptr, count);
      exp_(whole, out, nullptr, nullptr, count);
      sum_(per_line, whole, part);
      log_(per_line, per_line, nullptr, nullptr, part.outer * part.inner);
      broadcast(whole, per_line, part);
      sub_(out, out, whole, nullptr, count);
    }
  }

 private:
  // Broadcasts [outer, inner] to [outer, length, inner].
  void broadcast(std::byte* to, const std::byte* from, const AxisSplit& part) const {
    if (part.inner == 1) return copy_(to, part.length, {from, 1, 0}, part.outer, part.length);
    const int64_t row = part.inner * size_;
    for (int64_t o = 0; o < part.outer; ++o) {
      copy_(to + o * part.length * row, part.inner, {from + o * row, 0, 1}, part.length,
            part.inner);
    }
  }

  const Scratch& scratch_;
  AxisSplit extents_;
  int64_t size_, group_;
  ReduceKernel max_, sum_;
  MapKernel sub_, exp_, log_;
  CopyKernel copy_;
};

}  // namespace

std::unique_ptr<Launch> prepare(const work::Reduction& work, Context& context) {
  const int64_t count = work.extents.outer * work.extents.inner;
  if (count == 0) return empty_launch();
  if (work.extents.length == 0) {
    return launch_of([w = work, count](Buffers io) {
      with_type(w.result_dtype(), [&]<class T>(T) {
        std::fill_n(static_cast<T*>(io[1]), count, identity<T>(w.reduce_op));
      });
    });
  }
  const auto [outer, length, inner] = work.extents;
  const bool sums_rows = work.reduce_op == ReduceOp::sum && outer == 1 && inner > 1;
  if (sums_rows && work.dtype == DType::f32 && length * inner > 1 << 18 &&
      context.kernels.has_vectors()) {
    // The input outgrows L2, so the elementwise interpreter sums it faster: it prefetches.
    const work::Elementwise::Load input{0, 0, {inner, 1}};
    return prepare(work::Elementwise{{length, inner},
                                     1,
                                     {{DType::f32, input}},
                                     {0},
                                     work::Elementwise::Form::sums,
                                     work.extents,
                                     1},
                   context);
  }
  return launch_of([extents = work.extents,
                    reduce = context.kernels.reduce(work.reduce_op, work.dtype)](Buffers io) {
    reduce(io[1], io[0], extents);
  });
}

std::unique_ptr<Launch> prepare(const work::Cumsum& work, Context& context) {
  context.scratch.reserve(work.extents.inner * sizeof(double));
  return launch_of([w = work, &scratch = context.scratch](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      using Total = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
      scan(w, static_cast<const T*>(io[0]), static_cast<T*>(io[1]), scratch.data<Total>());
    });
  });
}

std::unique_ptr<Launch> prepare(const work::LinearScan& work, Context& context) {
  if (work.extents.outer * work.extents.length * work.extents.inner == 0) return empty_launch();
  context.scratch.reserve(work.extents.inner * sizeof(double));
  return launch_of([w = work, &scratch = context.scratch](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      using State = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
      linear_scan(w, static_cast<const T*>(io[0]), static_cast<const T*>(io[1]),
                  static_cast<T*>(io[2]), scratch.data<State>());
    });
  });
}

std::unique_ptr<Launch> prepare(const work::TopIndices& work, Context& context) {
  if (work.k == 0 || work.extents.inner == 0) return empty_launch();
  context.scratch.reserve(work.k * sizeof(int64_t));
  return launch_of([w = work, &scratch = context.scratch](Buffers io) {
    with_type(w.dtype, [&]<class T>(T) {
      const auto [outer, length, inner] = w.extents;
      for (int64_t o = 0; o < outer; ++o) {
        for (int64_t i = 0; i < inner; ++i) {
          const T* line = static_cast<const T*>(io[0]) + o * length * inner + i;
          int64_t* out = static_cast<int64_t*>(io[1]) + o * w.k * inner + i;
          if (w.k == 1) {
            *out = best_of_line(w, line);
          } else {
            top_of_line(w, line, out, scratch.data<int64_t>());
          }
        }
      }
    });
  });
}

std::unique_ptr<Launch> prepare(const work::LogSoftmax& work, Context& context) {
  if (work.extents.outer * work.extents.length * work.extents.inner == 0) return empty_launch();
  return std::make_unique<LogSoftmaxLaunch>(work, context);
}

}  // namespace tutti::detail::cpu
