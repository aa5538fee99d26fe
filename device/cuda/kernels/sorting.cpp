// Argsort, as a merge sort of positions. Each launch merges neighbouring sorted runs of every line
// into runs of twice the width. The positions move to and fro between the output and scratch
// memory.
#include <algorithm>
#include <bit>

#include "device/cuda/kernels/kernels.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

// A thread writes `chunk` consecutive results of one merge. It first finds, by bisection, how many
// elements of the left run come before them: this is the "merge path" of Green, McColl and Bader. A
// tie goes to the left run, which makes the sort stable. Without `from`, no element has moved yet.
constexpr const char* merge_runs = R"(
#define POSITION(j) (from ? from[first + (j) * inner] : (j))
#define VALUE(j) in[first + POSITION(j) * inner]
#define PRECEDES(a, b) (descending ? greater(VALUE(a), VALUE(b)) : greater(VALUE(b), VALUE(a)))
  EACH(i64, e, threads) {
    const i64 first = e / inner / chunks * length * inner + e % inner;
    const i64 begin = e / inner % chunks * chunk, start = begin - begin % (2 * width);
    const i64 middle = smaller(start + width, length), end = smaller(middle + width, length);
    i64 left = larger(start, begin - (end - middle));
    for (i64 high = smaller(begin, middle); left < high;) {
      const i64 probe = (left + high) / 2;
      if (PRECEDES(middle + begin - probe - 1, probe)) high = probe; else left = probe + 1;
    }
    i64 right = middle + begin - left;
    for (i64 j = begin; j < smaller(begin + chunk, end); ++j) {
      const i64 next = left == middle || (right < end && PRECEDES(right, left)) ? right++ : left++;
      to[first + j * inner] = POSITION(next);
    }
  })";

KernelCall merge_pass(const work::Argsort& work, int64_t width, int from, int to) {
  const auto [outer, length, inner] = work.extents;
  const int64_t chunk = std::min<int64_t>(2 * width, 16);
  const int64_t chunks = divide_up(length, chunk);
  KernelCall call =
      KernelBuilder("merge_runs")
          .type("T", work.dtype)
          .declare(
              "inline __device__ bool greater(T a, T b) { return a > b || (a != a && b == b); }")
          .pointer("const T* __restrict__ in", 0)
          .pointer("const i64* __restrict__ from", from)
          .pointer("i64* __restrict__ to", to)
          .integer("length", length)
          .integer("inner", inner)
          .integer("width", width)
          .integer("chunk", chunk)
          .integer("chunks", chunks)
          .integer("threads", outer * chunks * inner)
          .number("descending", DType::boolean, Number(work.descending))
          .finish(merge_runs, blocks_for(outer * chunks * inner));
  call.scratch = outer * length * inner * int64_t{sizeof(int64_t)};
  return call;
}

}  // namespace

KernelCalls kernels_for(const work::Argsort& work) {
  const auto [outer, length, inner] = work.extents;
  if (outer * length * inner == 0) return {};
  const int passes = std::max<int>(1, std::bit_width(static_cast<std::uint64_t>(length - 1)));
  KernelCalls calls;
  int from = immediate;
  for (int pass = 0; pass < passes; ++pass) {
    const int to = (passes - pass) % 2 == 1 ? 1 : scratch_address;  // The last goes to the output.
    calls.push_back(merge_pass(work, int64_t{1} << pass, from, to));
    from = to;
  }
  return calls;
}

}  // namespace tutti::detail::cuda
