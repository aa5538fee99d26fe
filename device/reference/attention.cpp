// The reference device's attention.
#include <algorithm>
#include <cmath>

#include "core/interruption.hpp"
#include "device/philox.hpp"
#include "device/reference/interpret.hpp"

namespace tutti::detail::reference {
namespace {

using std::int64_t;

// One query of one head.
struct Query {
  const work::Attention& w;
  std::span<void* const> io;
  const MicroBatch& micro_batch;
  int64_t b, h, i;

  double in(int buffer, int64_t at) const { return load(w.dtype, io[buffer], at).real; }
  int64_t row() const { return (b * w.queries + i) * w.heads + h; }  // Of q and y.
  int64_t key_row(int64_t j) const {
    return (b * w.keys + j) * w.groups + h / (w.heads / w.groups);
  }

  double dot(int buffer, int key_buffer, int64_t j, int64_t depth) const {
    double sum = 0;
    for (int64_t d = 0; d < depth; ++d)
      sum += in(buffer, row() * depth + d) * in(key_buffer, key_row(j) * depth + d);
    return sum;
  }

  bool sees(int64_t j) const {
    if (w.causal && j > i + w.keys - w.queries) return false;
    if (!w.mask) return true;
    int64_t at = w.mask->by_batch ? b : 0;
    if (w.mask->by_head) at = at * w.heads + h;
    if (w.mask->by_query) at = at * w.queries + i;
    return load(DType::boolean, io[w.first_option()], at * w.keys + j).integer != 0;
  }

  double dropout_factor(int64_t j) const {
    if (w.dropout == 0) return 1;
    const int64_t at = (h * w.queries + i) * w.keys + j;
    if (!w.draw) {
      const Number kept =
          load(DType::boolean, io[w.inputs() - 1], b * w.heads * w.queries * w.keys + at);
      return kept.integer != 0 ? w.kept_scale() : 0;
    }
    const int64_t first =
        micro_batch.first_in_team * w.draw->per_row + w.draw->first + b * w.draw->per_batch;
    const auto number = uniform_at<float>(micro_batch.random_key, w.draw->ordinal, first + at);
    return number >= static_cast<float>(w.dropout) ? w.kept_scale() : 0;
  }

  struct Weight {
    int64_t key;
    double value;
  };
  // The softmax over the keys that it sees.
  std::vector<Weight> weights() const {
    std::vector<Weight> all;
    auto top = identity<double>(ReduceOp::max);
    for (int64_t j = 0; j < w.keys; ++j) {
      if (!sees(j)) continue;
      all.push_back({j, w.scale * dot(0, 1, j, w.depth)});
      top = reduce_pair<ReduceOp::max>(top, all.back().value);
    }
    if (top == identity<double>(ReduceOp::max)) return {};
    double total = 0;
    for (Weight& weight : all) total += weight.value = std::exp(weight.value - top);
    for (Weight& weight : all) weight.value /= total;
    return all;
  }

  void add_result(std::vector<double>& y) const {
    for (const auto [j, weight] : weights()) {
      const double kept = weight * dropout_factor(j);
      for (int64_t d = 0; d < w.value_depth; ++d)
        y[row() * w.value_depth + d] += kept * in(2, key_row(j) * w.value_depth + d);
    }
  }

  void add_gradients(std::vector<double>& dq, std::vector<double>& dk,
                     std::vector<double>& dv) const {
    const std::vector<Weight> all = weights();
    const auto slope = [&](int64_t j) { return dropout_factor(j) * dot(3, 2, j, w.value_depth); };
    double mean = 0;
    for (const auto [j, weight] : all) mean += weight * slope(j);
    for (const auto [j, weight] : all) {
      const double score = w.scale * weight * (slope(j) - mean);
      for (int64_t d = 0; d < w.depth; ++d) {
        dq[row() * w.depth + d] += score * in(1, key_row(j) * w.depth + d);
        dk[key_row(j) * w.depth + d] += score * in(0, row() * w.depth + d);
      }
      const double kept = weight * dropout_factor(j);
      for (int64_t d = 0; d < w.value_depth; ++d)
        dv[key_row(j) * w.value_depth + d] += kept * in(3, row() * w.value_depth + d);
    }
  }
};

}  // namespace

void interpret(const work::Attention& w, std::span<void* const> buffers,
               const MicroBatch& micro_batch) {
  const int64_t rows = w.batch * w.queries * w.heads;
  const int64_t key_rows = w.batch * w.keys * w.groups;
  const bool is_forward = w.pass == work::Attention::Pass::forward;
  std::vector<std::vector<double>> results;
  results.emplace_back(rows * (is_forward ? w.value_depth : w.depth));
  if (!is_forward) {
    results.emplace_back(key_rows * w.depth);
    results.emplace_back(key_rows * w.value_depth);
  }
  for (int64_t row = 0; row < rows; ++row) {
    interruption_point();
    const Query query{w,
                      buffers,
                      micro_batch,
                      row / w.heads / w.queries,
                      row % w.heads,
                      row / w.heads % w.queries};
    is_forward ? query.add_result(results[0])
               : query.add_gradients(results[0], results[1], results[2]);
  }
  for (int output = w.inputs(); const std::vector<double>& result : results) {
    for (int64_t i = 0; i < std::ssize(result); ++i)
      store(w.dtype, buffers[output], i, Number(result[i]));
    ++output;
  }
}

}  // namespace tutti::detail::reference
