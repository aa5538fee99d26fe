// Attention in bf16 on tensor cores, which holds no scores, in the manner of FlashAttention.
//
// A block owns 128 rows of one head, 16 for each warp, and streams the other side through shared
// memory, 64 rows at a time. It skips a tile of which nothing is seen. There are three kernels:
//   forward   owns queries: an online softmax, times the values.
//   queries   owns queries: one pass for each row's maximum, total and mean slope, which it also
//             leaves in scratch memory, and a second for dq.
//   keys      owns keys: dk and dv, over all the heads of their group.
// So each result has one writer, and the bits are the same on every run.
//
// cuDNN's attention is not used because it draws its own dropout, by the position within one call.
// The answer would then depend on how the rows are split, and differ from the CPU's.
#include <numbers>

#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/kernels/tensor_cores.hpp"

namespace tutti::detail::cuda {
namespace {

using std::int64_t;

constexpr int64_t own_rows = 128;

// FOR_SCORES visits the thread's entries in a chunk of `count` streamed rows. BIT reads the entry's
// flag in `seen` or `kept`, which have a word for each query and 32 keys. Scores are in base 2.
constexpr const char* helpers = R"(
#define FOR_SCORES(count) UNROLLED for (int n = 0; n < (count) / 8; ++n) UNROLLED for (int e = 0; e < 4; ++e)
#define OWN_ROW (warp * 16 + lane / 4 + e / 2 * 8)
#define STREAMED_ROW (chunk + 8 * n + lane % 4 * 2 + e % 2)
#define BIT(words) ((BY_KEY ? words[STREAMED_ROW * 4 + warp / 2] >> OWN_ROW % 32 \
                            : words[OWN_ROW * 2 + (chunk + 8 * n) / 32] >> STREAMED_ROW % 32) & 1)
#define KEPT(value) (!DROPS ? (value) : BIT(kept) ? (value) * kept_scale : 0.f)
#define OVER_ROW(value, op) UNROLLED for (int gap = 1; gap < 4; gap *= 2) { \
    const f32 other = __shfl_xor_sync(~0u, value, gap); \
    value = op(value, other); \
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
// Whether each of the 32 numbers from `position` on is at least `least`.
inline __device__ u32 drawn_bits(u64 key, u64 position, u32 ordinal, f32 least) {
  u64 bits = 0;
  for (int block = 0; block < (position % 4 == 0 ? 8 : 9); ++block) {
    const Pack<u32, 4> words = philox(key, position / 4 + block, ordinal);
    u32 four = 0;
    UNROLLED for (int w = 0; w < 4; ++w) four |= u32(f32(words.at[w] >> 8) * 0x1p-24f >= least) << w;
    bits |= u64(four) << 4 * block;
  }
  return u32(bits >> position % 4);
}
// What scores are measured from. A row that has seen nothing yet must not give NaN.
inline __device__ f32 origin(f32 top) { return top == -__uint_as_float(0x7F800000) ? 0.f : top; })";

constexpr const char* opening = R"(
  __shared__ Halves firsts[64 * (WIDTH / 8 + 1)], seconds[64 * (VALUE_WIDTH / 8 + 1)];
  __shared__ u32 seen[THREADS], kept[THREADS];
  __shared__ f32 statistics[3 * 64];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const f32 nothing = -__uint_as_float(0x7F800000);
  const i64 sharing = heads / groups, owners = BY_KEY ? groups : heads;
  const i64 length = BY_KEY ? keys : queries, tiles = (length + 127) / 128;
  for (i64 job = blockIdx.x; job < tiles * owners * batch; job += gridDim.x) {
    // Under a causal mask, the longest jobs start first.
    const i64 turn = job / (owners * batch), own = (BY_KEY ? turn : tiles - 1 - turn) * 128;
    const i64 b = job / owners % batch, owner = job % owners, group = BY_KEY ? owner : owner / sharing;
    const i64 own_at = (b * length + own) * owners + owner;
    u32 first_left[WIDTH / 16][4], second_left[VALUE_WIDTH / 16][4];
    load_left<WIDTH, DEPTH>(first_left, (BY_KEY ? k : q) + own_at * DEPTH, owners * DEPTH, length - own);
    if (BACKWARD) {
      load_left<VALUE_WIDTH, VALUE_DEPTH>(second_left, (BY_KEY ? v : dy) + own_at * VALUE_DEPTH,
                                          owners * VALUE_DEPTH, length - own);
    })";

// The loop over the streamed tiles. For each `chunk` of so many rows, `action` finds the scaled
// `scores`, which are minus infinity where they are not seen, and in a backward pass the `slopes`:
// the gradients of the weights before dropout.
std::string for_each_chunk(int chunk, std::string_view action) {
  return cat(R"(
    for (i64 h = BY_KEY ? group * sharing : owner; h < (BY_KEY ? (group + 1) * sharing : owner + 1); ++h)
    for (i64 start = BY_KEY && causal ? larger(own - keys + queries, 0ll) / 64 * 64 : 0,
             end = BY_KEY ? queries : causal ? smaller(keys, own + 128 + keys - queries) : keys;
         start < end; start += 64) {
      const i64 i = BY_KEY ? start + threadIdx.x / 4 : own + threadIdx.x / 2;
      const i64 j = BY_KEY ? own + threadIdx.x % 4 * 32 : start + threadIdx.x % 2 * 32;
      u32 visible = i < queries ? first_bits((causal ? i + 1 + keys - queries : keys) - j) : 0;
      if (mask && visible) visible &= bits_of(mask + b * mask_batch + h * mask_head + i * mask_query + j, keys - j);
      // Past this barrier, all threads are done with the tile before.
      const int is_seen = __syncthreads_or(visible != 0);
      if (!is_seen) continue;
      const i64 others = BY_KEY ? heads : groups, extent = BY_KEY ? queries : keys;
      const i64 other_at = (b * extent + start) * others + (BY_KEY ? h : group);
      load_tile<64, WIDTH, DEPTH>(firsts, (BY_KEY ? q : k) + other_at * DEPTH, others * DEPTH, extent - start);
      load_tile<64, VALUE_WIDTH, VALUE_DEPTH>(seconds, (BY_KEY ? dy : v) + other_at * VALUE_DEPTH,
                                              others * VALUE_DEPTH, extent - start);
      if (BY_KEY && threadIdx.x < 3 * 64) {
        statistics[threadIdx.x] = start + threadIdx.x / 3 < queries
            ? saved[3 * ((b * heads + h) * queries + start) + threadIdx.x] : 0.f;
      }
      seen[threadIdx.x] = visible;
      if (DROPS) {
        const i64 within = (h * queries + i) * keys + j;
        kept[threadIdx.x] = !visible ? 0
            : given ? bits_of(given + b * heads * queries * keys + within, keys - j)
            : drawn_bits(micro_batch->random_key, micro_batch->first_in_team * per_row + b * per_batch + within,
                         u32(ordinal), dropout);
      }
      __syncthreads();
      enum { CHUNK = )",
             chunk, R"( };
      _Pragma("unroll 1") for (int chunk = 0; chunk < 64; chunk += CHUNK) {
        const Halves* first_tile = firsts + chunk * (WIDTH / 8 + 1);
        const Halves* second_tile = seconds + chunk * (VALUE_WIDTH / 8 + 1);
        f32 scores[CHUNK / 8][4] = {}, slopes[CHUNK / 8][4] = {};
        MULTIPLY_TRANSPOSED(scores, first_left, first_tile, CHUNK, WIDTH)
        if (BACKWARD) { MULTIPLY_TRANSPOSED(slopes, second_left, second_tile, CHUNK, VALUE_WIDTH) }
        FOR_SCORES(CHUNK) {
          scores[n][e] = BIT(seen) ? scores[n][e] * scale_in_base_2 : nothing;
          if (BACKWARD) slopes[n][e] = BIT(seen) ? KEPT(slopes[n][e]) : 0.f;
        })",
             action, "\n      }\n    }");
}

// Brings `top` and `total` up to date, and turns the scores into powers. Earlier sums must be
// multiplied by `shrink`.
constexpr const char* online_softmax = R"(
        f32 shrink[2] = {top[0], top[1]};
        FOR_SCORES(CHUNK) top[e / 2] = larger(top[e / 2], scores[n][e]);
        UNROLLED for (int r = 0; r < 2; ++r) {
          OVER_ROW(top[r], larger)
          total[r] *= shrink[r] = exp2(shrink[r] - origin(top[r]));
        }
        FOR_SCORES(CHUNK) total[e / 2] += scores[n][e] = exp2(scores[n][e] - origin(top[e / 2]));)";

constexpr const char* start_softmax =
    "\n    f32 top[2] = {nothing, nothing}, total[2] = {}, inverse[2];";
constexpr const char* end_softmax = R"(
    UNROLLED for (int r = 0; r < 2; ++r) {
      OVER_ROW(total[r], plus)
      inverse[r] = total[r] == 0 ? 0.f : 1 / total[r];
    })";

std::string forward_body() {
  return cat(start_softmax, "\n    f32 sums[VALUE_WIDTH / 8][4] = {};",
             for_each_chunk(64, cat(online_softmax, R"(
        FOR_SCORES(CHUNK) scores[n][e] = KEPT(scores[n][e]);
        FOR_SCORES(VALUE_WIDTH) sums[n][e] *= shrink[e / 2];
        MULTIPLY(sums, scores, second_tile, CHUNK, VALUE_WIDTH))")),
             end_softmax, R"(
    store_sums<VALUE_WIDTH, VALUE_DEPTH>(out + own_at * VALUE_DEPTH, sums, inverse, owners * VALUE_DEPTH, length - own);)");
}

std::string queries_body() {
  return cat(start_softmax, "\n    f32 mean[2] = {};", for_each_chunk(32, cat(online_softmax, R"(
        UNROLLED for (int r = 0; r < 2; ++r) mean[r] *= shrink[r];
        FOR_SCORES(CHUNK) mean[e / 2] += scores[n][e] * slopes[n][e];)")),
             end_softmax, R"(
    UNROLLED for (int r = 0; r < 2; ++r) {
      OVER_ROW(mean[r], plus)
      mean[r] *= inverse[r];
      top[r] = origin(top[r]);
      const i64 i = own + warp * 16 + lane / 4 + 8 * r;
      if (lane % 4 < 3 && i < queries)
        saved[3 * ((b * heads + owner) * queries + i) + lane % 4] = lane % 4 == 0 ? top[r] : lane % 4 == 1 ? inverse[r] : mean[r];
    }
    f32 sums[WIDTH / 8][4] = {};)",
             for_each_chunk(32, R"(
        FOR_SCORES(CHUNK) slopes[n][e] = !BIT(seen) ? 0.f
            : exp2(scores[n][e] - top[e / 2]) * inverse[e / 2] * (slopes[n][e] - mean[e / 2]);
        MULTIPLY(sums, slopes, first_tile, CHUNK, WIDTH))"),
             R"(
    store_sums<WIDTH, DEPTH>(out + own_at * DEPTH, sums, {scale, scale}, owners * DEPTH, length - own);)");
}

std::string keys_body() {
  return cat("\n    f32 sums[WIDTH / 8][4] = {}, value_sums[VALUE_WIDTH / 8][4] = {};",
             for_each_chunk(16, R"(
        FOR_SCORES(CHUNK) {
          const f32* of_row = statistics + 3 * STREAMED_ROW;
          const f32 weight = BIT(seen) ? exp2(scores[n][e] - of_row[0]) * of_row[1] : 0.f;
          slopes[n][e] = BIT(seen) ? weight * (slopes[n][e] - of_row[2]) : 0.f;
          scores[n][e] = KEPT(weight);
        }
        MULTIPLY(sums, slopes, first_tile, CHUNK, WIDTH)
        MULTIPLY(value_sums, scores, second_tile, CHUNK, VALUE_WIDTH))"),
             R"(
    store_sums<WIDTH, DEPTH>(out + own_at * DEPTH, sums, {scale, scale}, owners * DEPTH, length - own);
    store_sums<VALUE_WIDTH, VALUE_DEPTH>(dv + own_at * VALUE_DEPTH, value_sums, {1.f, 1.f}, owners * VALUE_DEPTH, length - own);)");
}

void add_kernel(KernelCalls& calls, const work::Attention& w, bool by_key,
                const std::string& body) {
  const int64_t jobs = w.batch * (by_key ? w.groups * divide_up(w.keys, own_rows)
                                         : w.heads * divide_up(w.queries, own_rows));
  if (jobs == 0) return;
  const bool backward = w.pass == work::Attention::Pass::gradient;
  const work::Attention::Mask mask = w.mask.value_or(work::Attention::Mask{});
  const work::Attention::Draw draw = w.draw.value_or(work::Attention::Draw{});
  const int64_t plane = (mask.by_query ? w.queries : 1) * w.keys;
  calls.push_back(
      KernelBuilder(by_key     ? "attention_keys"
                    : backward ? "attention_queries"
                               : "attention")
          .declare(cat("enum { DEPTH = ", w.depth, ", WIDTH = ", round_up(w.depth, 16),
                       ", VALUE_DEPTH = ", w.value_depth,
                       ", VALUE_WIDTH = ", round_up(w.value_depth, 16), ", BY_KEY = ", int{by_key},
                       ", BACKWARD = ", int{backward}, ", DROPS = ", int{w.dropout > 0}, " };"))
          .declare(tensor_cores)
          .declare(helpers)
          .pointer("const u16* __restrict__ q", 0)
          .pointer("const u16* __restrict__ k", 1)
          .pointer("const u16* __restrict__ v", 2)
          .pointer("const u16* __restrict__ dy", backward ? 3 : immediate)
          .pointer("const u8* __restrict__ mask", w.mask ? w.first_option() : immediate)
          .pointer("const u8* __restrict__ given",
                   w.dropout > 0 && !w.draw ? w.inputs() - 1 : immediate)
          .pointer("const MicroBatch* micro_batch", w.draw ? micro_batch_address : immediate)
          .pointer("f32* saved", scratch_address)
          .pointer("u16* out", w.inputs() + int{by_key})
          .pointer("u16* dv", by_key ? w.inputs() + 2 : immediate)
          .integer("batch", w.batch)
          .integer("queries", w.queries)
          .integer("keys", w.keys)
          .integer("heads", w.heads)
          .integer("groups", w.groups)
          .integer("mask_batch", mask.by_batch ? (mask.by_head ? w.heads : 1) * plane : 0)
          .integer("mask_head", mask.by_head ? plane : 0)
          .integer("mask_query", mask.by_query ? w.keys : 0)
          .integer("ordinal", draw.ordinal)
          .integer("per_row", draw.per_row)
          .integer("per_batch", draw.per_batch)
          .number("causal", DType::boolean, Number(w.causal))
          .number("scale", DType::f32, Number(w.scale))
          .number("scale_in_base_2", DType::f32, Number(w.scale * std::numbers::log2e))
          .number("dropout", DType::f32, Number(w.dropout))
          .number("kept_scale", DType::f32, Number(w.kept_scale()))
          .finish(cat(opening, body, "\n  }"), jobs));
  if (backward)
    calls.back().scratch =
        std::max(scratch_bytes, 3 * w.batch * w.heads * w.queries * int64_t{sizeof(float)});
}

}  // namespace

KernelCalls kernels_for(const work::Attention& work) {
  ensure(work.dtype == DType::bf16 && work::Attention::suits_gpus(work.depth, work.value_depth));
  KernelCalls calls;
  if (work.pass == work::Attention::Pass::forward) {
    add_kernel(calls, work, false, forward_body());
  } else {
    add_kernel(calls, work, false, queries_body());
    add_kernel(calls, work, true, keys_body());
  }
  return calls;
}

}  // namespace tutti::detail::cuda
