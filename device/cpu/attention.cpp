// Attention, one head at a time, in f32. A head's matrices are first copied into dense ones. Then
// each block of queries gets its scores, for only the keys that one of them sees, and uses them
// while they are in the cache. The gradient computes the scores again.
#include <algorithm>
#include <cstring>

#include "core/interruption.hpp"
#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {
namespace {

using std::int64_t;

class AttentionLaunch final : public Launch {
 public:
  AttentionLaunch(const work::Attention& work, Context& context)
      : w_(work),
        context_(context),
        kernels_(context.kernels),
        matmul_(choose_matmul(DType::f32, context)),
        widen_(kernels_.map(Fn::cast, work.dtype, DType::f32)),
        narrow_(kernels_.map(Fn::cast, DType::f32, work.dtype)),
        // An odd number of cache lines keeps the rows out of each other's cache sets.
        stride_(static_cast<int64_t>(round_up(work.keys, scores_padding)) | scores_padding),
        // Smaller blocks skip more of a triangular mask, and larger ones read the keys less often.
        block_(work.keys <= 256 && (work.causal || (work.mask && work.mask->by_query)) ? 32 : 96) {
    context.staging.reserve(lay_out(nullptr));
  }

  void run(Buffers io) override {
    io_ = io;
    lay_out(context_.staging.data());
    const int64_t sharing = w_.heads / w_.groups;
    for (b_ = 0; b_ < w_.batch; ++b_) {
      for (h_ = 0; h_ < w_.heads; ++h_) {
        if (h_ % sharing == 0) begin_group(h_ / sharing);
        for (first_ = 0; first_ < w_.queries; first_ += block_) {
          interruption_point();
          rows_ = std::min(block_, w_.queries - first_);
          find_weights();
          is_forward() ? find_results() : find_gradients();
        }
        if (is_forward() || (h_ + 1) % sharing != 0) continue;
        copy_out(dk_, key_rows(w_.inputs() + 1, h_ / sharing, w_.depth));
        copy_out(dv_, key_rows(w_.inputs() + 2, h_ / sharing, w_.value_depth));
      }
    }
  }

 private:
  // The rows of one head in a buffer.
  struct Rows {
    std::byte* first;
    int64_t count, length, stride_bytes;
  };

  bool is_forward() const { return w_.pass == work::Attention::Pass::forward; }

  // Points the matrices into `staging`, and returns the bytes that they take.
  std::size_t lay_out(std::byte* staging) {
    std::size_t used = 0;
    const auto take = [&]<class T>(T*& matrix, int64_t count) {
      if (staging != nullptr) matrix = reinterpret_cast<T*>(staging + used);
      used += round_up(count * sizeof(T), alignment);
    };
    take(k_, w_.keys * w_.depth);
    take(v_, w_.keys * w_.value_depth);
    take(transposed_k_, w_.depth * stride_);
    take(q_, block_ * w_.depth);
    take(y_, block_ * w_.value_depth);
    take(weights_, block_ * stride_);
    take(drawn_, stride_);
    if (is_forward()) return used;
    take(transposed_v_, w_.value_depth * stride_);
    take(dk_, w_.keys * w_.depth);
    take(dv_, w_.keys * w_.value_depth);
    take(dq_, block_ * w_.depth);
    take(slopes_, block_ * stride_);
    return used;
  }

  Rows rows_of(int buffer, int64_t first, int64_t count, int64_t heads, int64_t depth) const {
    const auto bytes = static_cast<int64_t>(depth * size_of(w_.dtype));
    return {static_cast<std::byte*>(io_[buffer]) + first * bytes, count, depth, heads * bytes};
  }
  Rows key_rows(int buffer, int64_t group, int64_t depth) const {
    return rows_of(buffer, b_ * w_.keys * w_.groups + group, w_.keys, w_.groups, depth);
  }
  Rows query_rows(int buffer, int64_t depth) const {
    return rows_of(buffer, (b_ * w_.queries + first_) * w_.heads + h_, rows_, w_.heads, depth);
  }
  void copy_in(const Rows& from, float* to) const {
    for (int64_t r = 0; r < from.count; ++r)
      widen_(to + r * from.length, from.first + r * from.stride_bytes, nullptr, nullptr,
             from.length);
  }
  void copy_out(const float* from, const Rows& to) const {
    for (int64_t r = 0; r < to.count; ++r)
      narrow_(to.first + r * to.stride_bytes, from + r * to.length, nullptr, nullptr, to.length);
  }
  void transpose(const float* from, int64_t depth, float* to) const {
    for (int64_t d = 0; d < depth; ++d)
      std::fill(to + d * stride_ + w_.keys, to + (d + 1) * stride_, 0);
    kernels_.strided_copy(DType::f32)(to, stride_, {from, 1, depth}, depth, w_.keys);
  }
  void multiply(const MatmulArgs& args) const {
    if (args.m > 0 && args.n > 0 && args.k > 0) return matmul_(args, context_.scratch.data());
    if (args.k == 0) std::fill_n(static_cast<float*>(args.out), args.m * args.n, 0);
  }
  // [rows_, depth] x [depth, the keys in sight], in whole vectors.
  void multiply_by_keys(const float* a, const float* transposed, int64_t depth, float* out) const {
    multiply({rows_,
              depth,
              static_cast<int64_t>(round_up(keys_, scores_padding)),
              {a, depth, 1},
              {transposed + first_key_, stride_, 1},
              out,
              false,
              stride_});
  }

  void begin_group(int64_t group) {
    copy_in(key_rows(1, group, w_.depth), k_);
    copy_in(key_rows(2, group, w_.value_depth), v_);
    transpose(k_, w_.depth, transposed_k_);
    if (is_forward()) return;
    transpose(v_, w_.value_depth, transposed_v_);
    std::fill_n(dk_, w_.keys * w_.depth, 0);
    std::fill_n(dv_, w_.keys * w_.value_depth, 0);
  }

  const std::uint8_t* mask_row(int64_t r) const {
    int64_t at = w_.mask->by_batch ? b_ : 0;
    if (w_.mask->by_head) at = at * w_.heads + h_;
    if (w_.mask->by_query) at = at * w_.queries + first_ + r;
    return static_cast<const std::uint8_t*>(io_[w_.first_option()]) + at * w_.keys;
  }
  int64_t causal_end(int64_t r) const {
    return w_.causal ? std::max<int64_t>(first_ + r + 1 + w_.keys - w_.queries, 0) : w_.keys;
  }

  void find_keys_in_sight() {
    int64_t begin = 0;
    int64_t end = causal_end(rows_ - 1);
    if (w_.mask && end > 0) {
      const int64_t limit = begin = std::exchange(end, 0);
      for (int64_t r = 0; r < (w_.mask->by_query ? rows_ : 1); ++r) {
        const std::uint8_t* row = mask_row(r);
        if (const void* seen = std::memchr(row, 1, begin))
          begin = static_cast<const std::uint8_t*>(seen) - row;
        if (const void* seen = memrchr(row + end, 1, limit - end))
          end = static_cast<const std::uint8_t*>(seen) - row + 1;
      }
    }
    first_key_ = std::min(begin, end) / scores_padding * scores_padding;
    keys_ = end - first_key_;
  }

  void find_weights() {
    find_keys_in_sight();
    copy_in(query_rows(0, w_.depth), q_);
    multiply_by_keys(q_, transposed_k_, w_.depth, weights_);
    for (int64_t r = 0; r < rows_; ++r) {
      float* row = weights_ + r * stride_;
      const int64_t count = std::clamp<int64_t>(causal_end(r) - first_key_, 0, keys_);
      kernels_.softmax(row, w_.mask ? mask_row(r) + first_key_ : nullptr, count, w_.scale);
      std::fill(row + count, row + round_up(keys_, scores_padding), 0);
    }
  }

  // Which of a query's weights dropout keeps.
  const std::uint8_t* kept_in(int64_t r) const {
    const int64_t at = (h_ * w_.queries + first_ + r) * w_.keys + first_key_;
    if (!w_.draw)
      return static_cast<const std::uint8_t*>(io_[w_.inputs() - 1]) +
             b_ * w_.heads * w_.queries * w_.keys + at;
    const auto& [ordinal, per_row, per_batch, first] = *w_.draw;
    const MicroBatch& micro_batch = context_.micro_batch;
    kernels_.random(DType::boolean)(
        drawn_, micro_batch.random_key, ordinal,
        micro_batch.first_in_team * per_row + first + b_ * per_batch + at, keys_,
        static_cast<float>(w_.dropout));
    return drawn_;
  }

  void find_results() const {
    for (int64_t r = 0; r < rows_ && w_.dropout > 0; ++r)
      kernels_.drop(weights_ + r * stride_, kept_in(r), keys_, w_.kept_scale());
    const int64_t depth = w_.value_depth;
    multiply(
        {rows_, keys_, depth, {weights_, stride_, 1}, {v_ + first_key_ * depth, depth, 1}, y_});
    copy_out(y_, query_rows(w_.inputs(), depth));
  }

  void find_gradients() const {
    const int64_t depth = w_.depth;
    const int64_t value_depth = w_.value_depth;
    copy_in(query_rows(3, value_depth), y_);
    multiply_by_keys(y_, transposed_v_, value_depth, slopes_);
    for (int64_t r = 0; r < rows_; ++r) {
      const std::uint8_t* kept = w_.dropout > 0 ? kept_in(r) : nullptr;
      if (kept != nullptr) kernels_.drop(slopes_ + r * stride_, kept, keys_, w_.kept_scale());
      kernels_.softmax_gradient(slopes_ + r * stride_, weights_ + r * stride_, keys_, w_.scale);
      if (kept != nullptr) kernels_.drop(weights_ + r * stride_, kept, keys_, w_.kept_scale());
    }
    multiply({keys_,
              rows_,
              value_depth,
              {weights_, 1, stride_},
              {y_, value_depth, 1},
              dv_ + first_key_ * value_depth,
              true});
    multiply({keys_,
              rows_,
              depth,
              {slopes_, 1, stride_},
              {q_, depth, 1},
              dk_ + first_key_ * depth,
              true});
    multiply(
        {rows_, keys_, depth, {slopes_, stride_, 1}, {k_ + first_key_ * depth, depth, 1}, dq_});
    copy_out(dq_, query_rows(w_.inputs(), depth));
  }

  work::Attention w_;
  Context& context_;
  const Kernels& kernels_;
  MatmulKernel matmul_;
  MapKernel widen_, narrow_;
  int64_t stride_;  // Of the matrices that have a column for each key.
  int64_t block_;   // The most queries in a block.

  Buffers io_;
  int64_t b_ = 0, h_ = 0, first_ = 0, rows_ = 0;  // The block.
  int64_t first_key_ = 0, keys_ = 0;              // The keys that its queries may see.
  // These are the group's.
  float *k_ = nullptr, *v_ = nullptr, *transposed_k_ = nullptr, *transposed_v_ = nullptr,
        *dk_ = nullptr, *dv_ = nullptr;
  // These are the block's. y_ holds dy for the gradient, and slopes_ the gradient of the weights.
  float *q_ = nullptr, *dq_ = nullptr, *y_ = nullptr, *weights_ = nullptr, *slopes_ = nullptr;
  std::uint8_t* drawn_ = nullptr;
};

}  // namespace

std::unique_ptr<Launch> prepare(const work::Attention& work, Context& context) {
  return std::make_unique<AttentionLaunch>(work, context);
}

}  // namespace tutti::detail::cpu
