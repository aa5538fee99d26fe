// Attention in bf16 on tensor cores, which holds no scores, in the manner of FlashAttention.
//
// A block owns 64 rows of one head, 16 for each warp, and streams the other side through shared
// memory, 64 rows at a time. It skips a tile of which nothing is seen. There are three kernels:
//   forward   owns queries: an online softmax, times the values. It saves each row's statistics.
//   queries   owns queries: dq, and each row's mean slope, which it leaves in scratch memory.
//   keys      owns keys: dk and dv, over all the heads of their group.
// So each result has one writer, and the bits are the same on every run.
//
// cuDNN's attention is not used because it draws its own dropout, by the position within one call.
// The answer would then depend on how the rows are split, and differ from the CPU's.
#include <cmath>
#include <numbers>

#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/kernels/tensor_cores.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t tile_rows = 64;
constexpr int threads = 128;

enum class Part : std::uint8_t { forward, queries, keys };

// FOR_SCORES visits the thread's entries in a chunk of `count` streamed rows. UNLESS runs a
// statement for those whose flag is not set in `seen` or `kept`, which have a word for each 32 keys
// and each query. Scores are in base 2.
constexpr const char* helpers = R"(
#define FOR_SCORES(count) UNROLLED for (int n = 0; n < (count) / 8; ++n) UNROLLED for (int e = 0; e < 4; ++e)
#define STREAMED_ROW (chunk + lane % 4 * 2 + 8 * n + e % 2)
#define UNLESS(words) FOR_SCORES(CHUNK) if (!(BY_KEY \
    ? words[warp / 2 * 64 + STREAMED_ROW] >> (warp % 2 * 16 + lane / 4) & 1 << e / 2 * 8 \
    : words[(chunk / 32 + n / 4) * 64 + warp * 16 + lane / 4 + e / 2 * 8] >> (chunk % 32 + lane % 4 * 2) & 1u << (n % 4 * 8 + e % 2)))
#define OVER_ROW(value, op) UNROLLED for (int gap = 1; gap < 4; gap *= 2) { \
    const f32 other = __shfl_xor_sync(~0u, value, gap); \
    value = op(value, other); \
  }
inline __device__ f32 power_of_two(f32 x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2(x);
#endif
}
inline __device__ u32 first_bits(i64 count) { return count <= 0 ? 0 : count >= 32 ? ~0u : (1u << count) - 1; }
// A bit for each of `count` bools, and for at most 32.
inline __device__ u32 bits_of(const u8* flags, i64 count) {
  u32 bits = 0;
  if (count >= 32 && is_aligned<16>(flags)) {
    UNROLLED for (int half = 0; half < 2; ++half) {
      const Pack<u32, 4> words = load_pack<4>((const u32*)flags + 4 * half, true);
      UNROLLED for (int w = 0; w < 4; ++w) bits |= (words.at[w] * 0x01020408u >> 24) << (16 * half + 4 * w);
    }
  } else {
    for (int j = 0; j < 32 && j < count; ++j) bits |= u32(flags[j]) << j;
  }
  return bits;
}
// Whether each of the 32 numbers from `position` on has a word above `most_dropped`.
inline __device__ u32 drawn_bits(u64 key, u64 position, u32 ordinal, u32 most_dropped) {
  const auto four_bits = [&](int block) {
    const Pack<u32, 4> words = philox(key, position / 4 + block, ordinal);
    u32 four = 0;
    UNROLLED for (int w = 0; w < 4; ++w) four |= words.at[w] > most_dropped ? 1 << w : 0;
    return four;
  };
  u32 bits = 0;
  _Pragma("unroll 4") for (int block = 0; block < 8; ++block) bits = bits >> 4 | four_bits(block) << 28;
  return position % 4 == 0 ? bits : u32((u64(four_bits(8)) << 32 | bits) >> position % 4);
}
// What scores are measured from. A row that has seen nothing yet must not give NaN.
inline __device__ f32 origin(f32 top) { return top == -__uint_as_float(0x7F800000) ? 0.f : top; })";

// The `first` operands make the scores, and the `second` ones the values or the slopes.
constexpr const char* opening = R"(
  __shared__ Halves firsts[64 * (WIDTH / 8 + 1)], seconds[64 * (VALUE_WIDTH / 8 + 1)];
  __shared__ Pack<u32, 128> seen_words, kept_words;
  __shared__ Pack<f32, 64> tops, inverses, means;
  u32 *const seen = seen_words.at, *const kept = kept_words.at;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const f32 nothing = -__uint_as_float(0x7F800000);
  const Index sharing = heads / groups, owners = BY_KEY ? groups : heads;
  const Index length = BY_KEY ? keys : queries, tiles = (length + 63) / 64;
  const i64 y_pitch = i64(heads) * VALUE_DEPTH, own_pitch = BY_KEY ? k_pitch : q_pitch;
  for (Index job = blockIdx.x; job < jobs; job += gridDim.x) {
    // The jobs of one head are neighbours, and share the cache. Under a causal mask the longest is first.
    const Index own = (BY_KEY ? job % tiles : tiles - 1 - job % tiles) * 64;
    const Index owner = job / tiles % owners, group = BY_KEY ? owner : owner / sharing;
    const i64 b = job / tiles / owners, own_row = b * length + own;
    const i64 own_at = own_row * own_pitch + owner * DEPTH;
    const i64 own_value_at = own_row * (BY_KEY ? v_pitch : y_pitch) + owner * VALUE_DEPTH;
    const int own_rows = smaller<Index>(length - own, 64);
    u32 first_left[WIDTH / 16][4], second_left[VALUE_WIDTH / 16][4];
    load_tile<WIDTH, DEPTH>(firsts, (BY_KEY ? k : q) + own_at, own_pitch, own_rows);
    if (BACKWARD)
      load_tile<VALUE_WIDTH, VALUE_DEPTH>(seconds, (BY_KEY ? v : dy) + own_value_at, BY_KEY ? v_pitch : y_pitch, own_rows);
    await_tiles();
    __syncthreads();
    LOAD_LEFT(first_left, firsts, WIDTH)
    if (BACKWARD) { LOAD_LEFT(second_left, seconds, VALUE_WIDTH) })";

// The loop over the streamed tiles. For each `chunk` of so many rows, `action` finds the scaled
// `scores`, and in a backward pass the `slopes`: the gradients of the weights after dropout. Unless
// `hides`, all of them are seen. The loop ends with a barrier.
std::string for_each_chunk(int chunk, std::string_view action) {
  return cat(R"(
    for (Index h = BY_KEY ? group * sharing : owner; h < (BY_KEY ? (group + 1) * sharing : owner + 1); ++h)
    for (Index start = BY_KEY && causal ? larger<Index>(own - keys + queries, 0) / 64 * 64 : 0,
               end = BY_KEY ? queries : causal ? smaller<Index>(keys, own + 64 + keys - queries) : keys;
         start < end; start += 64) {
      const Index i = (BY_KEY ? start : own) + threadIdx.x % 64, j = (BY_KEY ? own : start) + threadIdx.x / 64 * 32;
      u32 visible = i < queries ? first_bits((causal ? i + 1 + keys - queries : keys) - j) : 0;
      if (MASKS && visible) visible &= bits_of(mask + b * mask_batch + h * mask_head + i * mask_query + j, keys - j);
      // Past this barrier, all threads are done with the tile before.
      const int is_seen = __syncthreads_or(visible != 0);
      if (!is_seen) continue;
      const int rows = smaller<Index>((BY_KEY ? queries : keys) - start, 64);
      const i64 row = b * (BY_KEY ? queries : keys) + start, head = BY_KEY ? h : group;
      const i64 first_pitch = BY_KEY ? q_pitch : k_pitch, second_pitch = BY_KEY ? y_pitch : v_pitch;
      load_tile<WIDTH, DEPTH>(firsts, (BY_KEY ? q : k) + row * first_pitch + head * DEPTH, first_pitch, rows);
      load_tile<VALUE_WIDTH, VALUE_DEPTH>(seconds, (BY_KEY ? dy : v) + row * second_pitch + head * VALUE_DEPTH, second_pitch, rows);
      const i64 query = (b * heads + h) * queries + i;
      if (BY_KEY && threadIdx.x < 64) {
        tops.at[threadIdx.x] = i < queries ? statistics[2 * query] : 0.f;
        inverses.at[threadIdx.x] = i < queries ? statistics[2 * query + 1] : 0.f;
        means.at[threadIdx.x] = i < queries ? mean_slopes[query] : 0.f;
      }
      seen[threadIdx.x] = visible;
      if (DROPS) {
        kept[threadIdx.x] = !visible ? 0
            : !DRAWS ? bits_of(given + query * keys + j, keys - j)
            : drawn_bits(micro_batch->random_key,
                         micro_batch->first_in_team * per_row + b * per_batch + (i64(h) * queries + i) * keys + j,
                         u32(ordinal), u32(most_dropped));
      }
      await_tiles();
      const int hides = __syncthreads_or(visible != ~0u);
      enum { CHUNK = )",
             chunk, R"( };
      _Pragma("unroll 1") for (int chunk = 0; chunk < rows; chunk += CHUNK) {
        const Halves* first_tile = firsts + chunk * (WIDTH / 8 + 1);
        const Halves* second_tile = seconds + chunk * (VALUE_WIDTH / 8 + 1);
        f32 scores[CHUNK / 8][4] = {}, slopes[CHUNK / 8][4] = {};
        MULTIPLY_TRANSPOSED(scores, first_left, first_tile, CHUNK, WIDTH)
        if (BACKWARD) { MULTIPLY_TRANSPOSED(slopes, second_left, second_tile, CHUNK, VALUE_WIDTH) }
        FOR_SCORES(CHUNK) scores[n][e] *= scale_in_base_2;)",
             action, "\n      }\n    }\n    __syncthreads();");
}

// A score that is NaN is no maximum, but still spoils its row's total.
std::string forward_body() {
  return cat(R"(
    f32 top[2] = {nothing, nothing}, total[2] = {}, sums[VALUE_WIDTH / 8][4] = {};)",
             for_each_chunk(64, R"(
        if (hides) { UNLESS(seen) scores[n][e] = nothing; }
        f32 shrink[2] = {top[0], top[1]};
        FOR_SCORES(CHUNK) top[e / 2] = fmax(top[e / 2], scores[n][e]);
        UNROLLED for (int r = 0; r < 2; ++r) {
          OVER_ROW(top[r], fmax)
          total[r] *= shrink[r] = power_of_two(shrink[r] - origin(top[r]));
        }
        FOR_SCORES(CHUNK) total[e / 2] += scores[n][e] = power_of_two(scores[n][e] - origin(top[e / 2]));
        if (DROPS) { UNLESS(kept) scores[n][e] = 0; }
        FOR_SCORES(VALUE_WIDTH) sums[n][e] *= shrink[e / 2];
        MULTIPLY(sums, scores, second_tile, CHUNK, VALUE_WIDTH))"),
             R"(
    f32 scales[2];
    UNROLLED for (int r = 0; r < 2; ++r) {
      OVER_ROW(total[r], plus)
      const f32 inverse = total[r] == 0 ? 0.f : 1 / total[r];
      scales[r] = inverse * kept_scale;
      const Index i = own + warp * 16 + lane / 4 + 8 * r;
      if (statistics && lane % 4 < 2 && i < queries)
        statistics[2 * ((b * heads + owner) * queries + i) + lane % 4] = lane % 4 == 0 ? origin(top[r]) : inverse;
    }
    put_sums<VALUE_WIDTH>(seconds, sums, scales);
    __syncthreads();
    store_tile<VALUE_WIDTH, VALUE_DEPTH>(y + own_value_at, seconds, y_pitch, own_rows);)");
}

// Turns the scores into weights, and the slopes into the scores' gradients.
std::string softmax_gradient(const char* top, const char* inverse, const char* mean) {
  return cat(R"(
        if (DROPS) { UNLESS(kept) slopes[n][e] = 0; }
        FOR_SCORES(CHUNK) {
          scores[n][e] = power_of_two(scores[n][e] - )",
             top, ") * ", inverse, R"(;
          slopes[n][e] = scores[n][e] * fma(slopes[n][e], kept_scale, -)",
             mean, R"();
        }
        if (hides) { UNLESS(seen) scores[n][e] = slopes[n][e] = 0; }
        MULTIPLY(sums, slopes, first_tile, CHUNK, WIDTH))");
}

// The mean of a row's slopes, by its weights, is the dot product of y and dy.
std::string queries_body() {
  return cat(R"(
    __syncthreads();
    load_tile<VALUE_WIDTH, VALUE_DEPTH>(seconds, y + own_value_at, y_pitch, own_rows);
    f32 top[2], inverse[2], mean[2] = {}, sums[WIDTH / 8][4] = {};
    const i64 first_query = (b * heads + owner) * queries + own + warp * 16 + lane / 4;
    UNROLLED for (int r = 0; r < 2; ++r) {
      const bool is_there = warp * 16 + lane / 4 + 8 * r < own_rows;
      top[r] = is_there ? statistics[2 * (first_query + 8 * r)] : 0.f;
      inverse[r] = is_there ? statistics[2 * (first_query + 8 * r) + 1] : 0.f;
    }
    await_tiles();
    __syncthreads();
    u32 results[VALUE_WIDTH / 16][4];
    LOAD_LEFT(results, seconds, VALUE_WIDTH)
    UNROLLED for (int d = 0; d < VALUE_WIDTH / 16; ++d) UNROLLED for (int e = 0; e < 8; ++e) {
      const int shift = e / 4 * 16;
      mean[e % 2] = fma(from_bf16(results[d][e % 4] >> shift), from_bf16(second_left[d][e % 4] >> shift), mean[e % 2]);
    }
    UNROLLED for (int r = 0; r < 2; ++r) {
      OVER_ROW(mean[r], plus)
      if (lane % 4 == 0 && warp * 16 + lane / 4 + 8 * r < own_rows) mean_slopes[first_query + 8 * r] = mean[r];
    })",
             for_each_chunk(32, softmax_gradient("top[e / 2]", "inverse[e / 2]", "mean[e / 2]")),
             R"(
    put_sums<WIDTH>(firsts, sums, {scale, scale});
    __syncthreads();
    store_tile<WIDTH, DEPTH>(out + own_at, firsts, own_pitch, own_rows);)");
}

std::string keys_body(int chunk) {
  return cat(
      "\n    f32 sums[WIDTH / 8][4] = {}, value_sums[VALUE_WIDTH / 8][4] = {};",
      for_each_chunk(chunk, softmax_gradient("tops.at[STREAMED_ROW]", "inverses.at[STREAMED_ROW]",
                                             "means.at[STREAMED_ROW]") +
                                R"(
        if (DROPS) { UNLESS(kept) scores[n][e] = 0; }
        MULTIPLY(value_sums, scores, second_tile, CHUNK, VALUE_WIDTH))"),
      R"(
    put_sums<WIDTH>(firsts, sums, {scale, scale});
    put_sums<VALUE_WIDTH>(seconds, value_sums, {kept_scale, kept_scale});
    __syncthreads();
    store_tile<WIDTH, DEPTH>(out + own_at, firsts, own_pitch, own_rows);
    store_tile<VALUE_WIDTH, VALUE_DEPTH>(dv + own_value_at, seconds, v_pitch, own_rows);)");
}

// Where the kernels find what one leaves for the next. Scratch memory has the mean slopes and then,
// if the forward pass must be done again, its two results.
struct Places {
  explicit Places(const work::Attention& w) {
    if (w.pass == work::Attention::Pass::forward) {
      y = {w.inputs(), 0};
      statistics = {w.saves ? w.inputs() + 1 : immediate, 0};
      return;
    }
    const std::uint64_t per_query = round_up(w.batch * w.heads * w.queries * sizeof(float), 16);
    y = w.saves ? Argument{w.inputs(), 0} : Argument{scratch_address, 3 * per_query};
    statistics = w.saves ? Argument{w.inputs() + 1, 0} : Argument{scratch_address, per_query};
    gradients = w.inputs() + (w.saves ? 2 : 0);
    scratch = static_cast<int64_t>(per_query) * (w.saves ? 1 : 3 + w.value_depth / 2);
  }

  Argument y{}, statistics{};
  int gradients = 0;  // The buffer of dq.
  int64_t scratch = 0;
};

void add_kernel(KernelCalls& calls, const work::Attention& w, Part part) {
  const bool by_key = part == Part::keys;
  const bool backward = part != Part::forward;
  const int64_t jobs = w.batch * (by_key ? w.groups * divide_up(w.keys, tile_rows)
                                         : w.heads * divide_up(w.queries, tile_rows));
  if (jobs == 0) return;
  const Places places(w);
  const work::Attention::Mask mask = w.mask.value_or(work::Attention::Mask{});
  const work::Attention::Draw draw = w.draw.value_or(work::Attention::Draw{});
  const int64_t plane = (mask.by_query ? w.queries : 1) * w.keys;
  const DType index = index_type(std::max({jobs, w.queries + w.keys, w.heads * 128}));
  const bool is_wide = std::max(w.depth, w.value_depth) > 64;
  const auto pitch = [&](int64_t dense) { return w.pitch != 0 ? w.pitch : dense; };
  const std::string body = by_key     ? keys_body(is_wide ? 16 : 32)
                           : backward ? queries_body()
                                      : forward_body();
  calls.push_back(
      KernelBuilder(by_key     ? "attention_keys"
                    : backward ? "attention_queries"
                               : "attention")
          .resident(is_wide    ? 2
                    : backward ? 3
                               : 4,
                    threads)
          .type("Index", index)
          .declare(cat("enum { DEPTH = ", w.depth, ", WIDTH = ", round_up(w.depth, 16),
                       ", VALUE_DEPTH = ", w.value_depth,
                       ", VALUE_WIDTH = ", round_up(w.value_depth, 16), ", BY_KEY = ", int{by_key},
                       ", BACKWARD = ", int{backward}, ", MASKS = ", int{w.mask.has_value()},
                       ", DROPS = ", int{w.dropout > 0}, ", DRAWS = ", int{w.draw.has_value()},
                       " };"))
          .declare(tensor_cores)
          .declare(helpers)
          .pointer("const u16* __restrict__ q", 0)
          .pointer("const u16* __restrict__ k", 1)
          .pointer("const u16* __restrict__ v", 2)
          .pointer("const u16* __restrict__ dy", backward ? 3 : immediate)
          .pointer("const u8* __restrict__ mask", w.mask ? w.first_option() : immediate)
          .pointer("const u8* __restrict__ given",
                   w.dropout > 0 && !w.draw ? w.inputs() - 1 : immediate)
          .pointer("const MicroBatch* __restrict__ micro_batch",
                   w.draw ? micro_batch_address : immediate)
          .pointer("u16* y", places.y.base, static_cast<int64_t>(places.y.bits))
          .pointer("f32* statistics", places.statistics.base,
                   static_cast<int64_t>(places.statistics.bits))
          .pointer("f32* mean_slopes", scratch_address)
          .pointer("u16* out", backward ? places.gradients + int{by_key} : immediate)
          .pointer("u16* dv", by_key ? places.gradients + 2 : immediate)
          .number("jobs", index, Number(jobs))
          .number("queries", index, Number(w.queries))
          .number("keys", index, Number(w.keys))
          .number("heads", index, Number(w.heads))
          .number("groups", index, Number(w.groups))
          .integer("q_pitch", pitch(w.heads * w.depth))
          .integer("k_pitch", pitch(w.groups * w.depth))
          .integer("v_pitch", pitch(w.groups * w.value_depth))
          .integer("mask_batch", mask.by_batch ? (mask.by_head ? w.heads : 1) * plane : 0)
          .integer("mask_head", mask.by_head ? plane : 0)
          .integer("mask_query", mask.by_query ? w.keys : 0)
          .integer("ordinal", draw.ordinal)
          .integer("per_row", draw.per_row)
          .integer("per_batch", draw.per_batch)
          // A number is the top 24 bits of its word.
          .integer(
              "most_dropped",
              std::max<int64_t>(
                  256 * convert<int64_t>(std::ceil(static_cast<float>(w.dropout) * 0x1p24)) - 1, 0))
          .number("causal", DType::boolean, Number(w.causal))
          .number("scale", DType::f32, Number(w.scale))
          .number("scale_in_base_2", DType::f32, Number(w.scale * std::numbers::log2e))
          .number("kept_scale", DType::f32, Number(w.kept_scale()))
          .finish(cat(opening, body, "\n    __syncthreads();\n  }"), jobs));
  calls.back().scratch = std::max(scratch_bytes, places.scratch);
  // Jobs differ in length, so each has a block of its own, and the GPU deals them out.
  calls.back().blocks = std::min<int64_t>(jobs, 1 << 20);
}

}  // namespace

KernelCalls kernels_for(const work::Attention& work) {
  ensure(work.dtype == DType::bf16 && work::Attention::suits_gpus(work.depth, work.value_depth));
  KernelCalls calls;
  const bool backward = work.pass == work::Attention::Pass::gradient;
  if (!backward || !work.saves) add_kernel(calls, work, Part::forward);
  if (!backward) return calls;
  add_kernel(calls, work, Part::queries);
  add_kernel(calls, work, Part::keys);
  return calls;
}

}  // namespace tutti::detail::cuda
