// Kernels that work along the middle axis of [outer, length, inner]: reductions, scans, top-k and
// log-softmax. A "line" is the `length` elements that share an outer and an inner index.
//
// A block takes several lines at once, and gives each line `depth` threads. Those are `step` apart,
// so that neighbouring threads read neighbouring elements. Each thread reduces its own elements,
// and a tree in shared memory reduces across the threads. When lines are few and long, `parts`
// blocks share each line, and a second launch reduces their results. The order is fixed, so the
// bits are the same on every run.
#include <algorithm>
#include <bit>

#include "core/message.hpp"
#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

// REDUCE_THREADS reduces `value` across the threads of a line, and leaves the result in each. All
// threads of the block must reach it. OWN loops over the elements of the line that this thread
// takes.
constexpr const char* across_threads = R"(
#define REDUCE_THREADS(shared, value, op) \
  shared[thread] = value; \
  __syncthreads(); \
  for (int half = depth / 2; half > 0; half /= 2) { \
    if (lane < half) shared[thread] = op(shared[thread], shared[thread + half * step]); \
    __syncthreads(); \
  } \
  value = shared[thread - lane * step]; \
  __syncthreads();
#define OWN(j) for (i64 j = part * depth + lane; live && j < length; j += parts * depth))";

// Opens the loop over this block's jobs, each of which is one part of one tile of lines. `lane` is
// the thread's index among those of its line, and `live` is false for a line beyond the last.
constexpr const char* open_loop = R"(
  const int thread = threadIdx.x, lane = thread / step % depth, width = THREADS / depth;
  for (i64 job = blockIdx.x; job < jobs; job += gridDim.x) {
    const i64 part = job % parts;
    const i64 line = job / parts * width + thread / (step * depth) * step + thread % step;
    const bool live = line < outer * inner;
    const i64 o = live ? line / inner : 0, i = line % inner;)";

int power_of_two_over(int64_t value, int limit) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::clamp<int64_t>(value, 1, limit)));
}

// Chooses the layout above. `step` covers `inner`, up to a warp. `depth` gives each thread about 4
// elements, as far as the block allows. A line is split into `parts` only while each thread keeps
// 16 elements or more, and until there are enough blocks to fill a GPU.
struct Tiling {
  Tiling(AxisSplit lines, int64_t most_parts)
      : extents(lines),
        step(power_of_two_over(lines.inner, 32)),
        depth(power_of_two_over(divide_up(lines.length, 4), block_threads / step)),
        tiles(divide_up(lines.outer * lines.inner, block_threads / depth)) {
    constexpr int64_t enough_blocks = 1024;
    static_assert(enough_blocks * block_threads * sizeof(double) <= scratch_bytes);
    const int64_t worthwhile = lines.length / (int64_t{depth} * 16);
    parts = std::max<int64_t>(1, std::min({worthwhile, enough_blocks / tiles, most_parts}));
  }

  KernelCall finish(KernelBuilder& kernel, std::string_view body) const {
    return kernel.declare(across_threads)
        .integer("outer", extents.outer)
        .integer("length", extents.length)
        .integer("inner", extents.inner)
        .integer("parts", parts)
        .integer("jobs", tiles * parts)
        .number("step", DType::i32, Number(step))
        .number("depth", DType::i32, Number(depth))
        .finish(cat(open_loop, body, "\n  }"), tiles * parts);
  }

  AxisSplit extents;
  int step, depth;
  int64_t tiles, parts;
};

// The output is [outer, parts, inner].
KernelCall reduction(const work::Reduction& work, const Tiling& tiling, int from, int to) {
  // One thread may add a million numbers, which f32 cannot do accurately. f64 costs nothing here,
  // since memory bandwidth is the limit.
  const bool widen = work.dtype == DType::f32 &&
                     (work.reduce_op == ReduceOp::sum || work.reduce_op == ReduceOp::prod);
  return tiling.finish(
      KernelBuilder("reduce")
          .type("In", work.dtype)
          .type("T", work.result_dtype())
          .type("Total", widen ? DType::f64 : work.result_dtype())
          .declare(cat("#define REDUCE_OP ", function_name(work.reduce_op)))
          .pointer("const In* __restrict__ in", from)
          .pointer("T* __restrict__ out", to)
          .number("identity", work.result_dtype(), identity(work.reduce_op, work.result_dtype())),
      R"(
    __shared__ Total totals[THREADS];
    Total total = identity;
    OWN(j) total = REDUCE_OP(total, Total(in[(o * length + j) * inner + i]));
    REDUCE_THREADS(totals, total, REDUCE_OP)
    if (live && lane == 0) out[(o * parts + part) * inner + i] = T(total);)");
}

// Each of k passes finds the best entry that ranks after the previous pass's. The output is [outer,
// parts * k, inner], with -1 where a part ran out of entries. With `among_parts`, the kernel
// chooses among the candidates in such an output.
KernelCall top_indices(const work::TopIndices& work, const Tiling& tiling, bool among_parts,
                       int to) {
  return tiling.finish(KernelBuilder("top_indices")
                           .type("T", work.dtype)
                           .declare(R"(
struct Entry { T value; i64 at; };
inline __device__ bool before(Entry a, Entry b, bool largest) {
  if (a.at < 0 || b.at < 0) return a.at >= 0;
  const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
  if (a_nan != b_nan) return a_nan;
  if (a_nan || a.value == b.value) return a.at < b.at;
  return (a.value > b.value) == largest;
}
#define BETTER(a, b) (before(a, b, largest) ? a : b))")
                           .pointer("const T* in", 0)
                           .pointer("const i64* chosen", among_parts ? scratch_address : immediate)
                           .pointer("i64* out", to)
                           .integer("whole_length", work.extents.length)
                           .integer("k", work.k)
                           .number("largest", DType::boolean, Number(work.largest)),
                       R"(
    __shared__ Entry entries[THREADS];
    Entry last = {T(0), -1};
    for (i64 pass = 0; pass < k; ++pass) {
      Entry best = {T(0), -1};
      OWN(j) {
        const i64 at = chosen ? chosen[(o * length + j) * inner + i] : j;
        if (at < 0) continue;
        const Entry entry = {in[(o * whole_length + at) * inner + i], at};
        if (pass == 0 || before(last, entry, largest)) best = BETTER(entry, best);
      }
      REDUCE_THREADS(entries, best, BETTER)
      if (live && lane == 0) out[((o * parts + part) * k + pass) * inner + i] = best.at;
      last = best;
    })");
}

}  // namespace

KernelCalls kernels_for(const work::Reduction& work) {
  const auto [outer, length, inner] = work.extents;
  if (outer * inner == 0) return {};
  const Tiling tiling(work.extents, length);
  if (tiling.parts == 1) return {reduction(work, tiling, 0, 1)};
  const work::Reduction parts{work.result_dtype(), work.reduce_op, {outer, tiling.parts, inner}};
  return {reduction(work, tiling, 0, scratch_address),
          reduction(parts, Tiling(parts.extents, 1), scratch_address, 1)};
}

KernelCalls kernels_for(const work::Cumsum& work) {
  const auto [outer, length, inner] = work.extents;
  if (outer * length * inner == 0) return {};
  return {Tiling(work.extents, 1)
              .finish(KernelBuilder("scan")
                          .type("T", work.dtype)
                          .type("Total", is_float(work.dtype) ? DType::f64 : work.dtype)
                          .pointer("const T* __restrict__ in", 0)
                          .pointer("T* __restrict__ out", 1)
                          .integer("start", work.reverse ? (length - 1) * inner : 0)
                          .integer("stride", work.reverse ? -inner : inner),
                      R"(
    __shared__ Total totals[THREADS];
    const i64 first = o * length * inner + i + start, stretch = (length + depth - 1) / depth;
    const i64 from = lane * stretch, to = live ? smaller(from + stretch, length) : 0;
    Total total = 0;
    for (i64 j = from; j < to; ++j) total = plus(total, Total(in[first + j * stride]));
    totals[thread] = total;
    __syncthreads();
    total = 0;
    for (int back = lane; back > 0; --back) total = plus(total, totals[thread - back * step]);
    __syncthreads();
    for (i64 j = from; j < to; ++j) {
      total = plus(total, Total(in[first + j * stride]));
      out[first + j * stride] = T(total);
    })")};
}

// One thread takes a whole line. The product over a stretch of it could overflow where the running
// state does not, as after a zero, so stretches are not computed side by side.
KernelCalls kernels_for(const work::LinearScan& work) {
  const auto [outer, length, inner] = work.extents;
  if (outer * length * inner == 0) return {};
  return {KernelBuilder("linear_scan")
              .type("T", work.dtype)
              .type("State", is_float(work.dtype) ? DType::f64 : work.dtype)
              .pointer("const T* __restrict__ a", 0)
              .pointer("const T* __restrict__ b", 1)
              .pointer("T* __restrict__ out", 2)
              .integer("lines", outer * inner)
              .integer("length", length)
              .integer("inner", inner)
              .integer("start", work.reverse ? (length - 1) * inner : 0)
              .integer("stride", work.reverse ? -inner : inner)
              .integer("initial", work.initial)
              .finish(R"(
  EACH(i64, line, lines) {
    State state = State(initial);
    i64 at = line / inner * length * inner + line % inner + start;
    for (i64 j = 0; j < length; ++j, at += stride) {
      out[at] = T(state);
      state = plus(times(State(a[at]), state), State(b[at]));
    }
  })",
                      blocks_for(outer * inner))};
}

KernelCalls kernels_for(const work::TopIndices& work) {
  const auto [outer, length, inner] = work.extents;
  const int64_t results = outer * work.k * inner;
  if (results == 0) return {};
  const Tiling tiling(work.extents, std::min(scratch_bytes / 8 / results, length / work.k / 8));
  if (tiling.parts == 1) return {top_indices(work, tiling, false, 1)};
  return {top_indices(work, tiling, false, scratch_address),
          top_indices(work, Tiling({outer, tiling.parts * work.k, inner}, 1), true, 1)};
}

KernelCalls kernels_for(const work::LogSoftmax& work) {
  const auto [outer, length, inner] = work.extents;
  if (outer * length * inner == 0) return {};
  return {Tiling(work.extents, 1)
              .finish(KernelBuilder("log_softmax")
                          .type("T", work.dtype)
                          .pointer("const T* __restrict__ in", 0)
                          .pointer("T* __restrict__ out", 1)
                          .number("lowest", work.dtype, identity(ReduceOp::max, work.dtype)),
                      R"(
    __shared__ T tops[THREADS];
    __shared__ f64 totals[THREADS];
    const i64 first = o * length * inner + i;
    T top = lowest;
    OWN(j) top = larger(top, in[first + j * inner]);
    REDUCE_THREADS(tops, top, larger)
    f64 total = 0;
    OWN(j) total += exp(in[first + j * inner] - top);
    REDUCE_THREADS(totals, total, plus)
    const T shift = log(T(total));
    OWN(j) out[first + j * inner] = in[first + j * inner] - top - shift;)")};
}

}  // namespace tutti::detail::cuda
