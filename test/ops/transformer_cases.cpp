// Attention, the norms, and cross entropy with its options.
#include <algorithm>
#include <cmath>

#include "test/ops/op_cases.hpp"

namespace tutti::test {
namespace {

using std::int64_t;

// x is queries, keys and values, then perhaps a bias and a mask.
Tensor attend(Tensors x, bool causal, double scale) {
  const Tensor& q = x[0];
  const int64_t keys = x[1].shape[2];
  return tabulate({q.shape[0], q.shape[1], q.shape[2], x[2].shape[3]}, [&](const Index& at) {
    const int64_t group = at[1] / (q.shape[1] / x[1].shape[1]);
    double total = 0;
    double weights = 0;
    for (int64_t s = 0; s < keys; ++s) {
      const Index pair{at[0], at[1], at[2], s};
      if ((causal && s > at[2] + keys - q.shape[2]) || (x.size() > 4 && x[4][pair] == 0)) continue;
      double score = x.size() > 3 ? x[3][pair] : 0;
      for (int64_t e = 0; e < q.shape[3]; ++e)
        score += scale * q[{at[0], at[1], at[2], e}] * x[1][{at[0], group, s, e}];
      weights += std::exp(score);
      total += std::exp(score) * x[2][{at[0], group, s, at[3]}];
    }
    return weights == 0 ? 0 : total / weights;
  });
}

void add_attentions(OpCases& table) {
  const auto operand = [](Shape shape, std::optional<int> named = {}) {
    return OpInput{.shape = std::move(shape), .low = -1, .high = 1, .named_axis = named};
  };
  for (const int64_t queries : {2, 4}) {
    table.push_back({"attention, causal",
                     floats,
                     {operand({batch, 1, queries, 2}), operand({batch, 1, 3, 2}, 2),
                      operand({batch, 1, 3, 1}, 2)},
                     [](Exprs x) { return attention(x[0], x[1], x[2], {.causal = true}); },
                     [](Tensors x) { return attend(x, true, 1 / std::sqrt(2.0)); }});
  }
  table.push_back({"attention, of grouped heads with a bias and a mask",
                   floats,
                   {operand({batch, 4, 3, 1}, 2),
                    operand({batch, 2, 2, 1}),
                    operand({batch, 2, 2, 1}),
                    operand({4, 1, 2}),
                    {.shape = {batch, 1, 1, 2}, .dtype = DType::boolean}},
                   [](Exprs x) {
                     return attention(x[0], x[1], x[2], {.mask = x[4], .bias = x[3], .scale = 0.7});
                   },
                   [](Tensors x) { return attend(x, false, 0.7); }});
}

// Normalizes each run of `run` consecutive elements. `channel(i)` says which weight element i gets.
Tensor normalize(Tensors x, int64_t run, bool centres,
                 const std::function<int64_t(int64_t)>& channel) {
  Tensor y = x[0];
  for (int64_t i = 0; i < std::ssize(y.data); ++i) {
    const auto all = std::span(x[0].data).subspan(i / run * run, run);
    double centre = 0;
    double squares = 0;
    for (const double value : all) centre += centres ? value / static_cast<double>(run) : 0;
    for (const double value : all)
      squares += std::pow(value - centre, 2) / static_cast<double>(run);
    y.data[i] = (y.data[i] - centre) / std::sqrt(squares + 0.1);
    if (x.size() > 1) y.data[i] *= x[1].data[channel(i)];
    if (x.size() > 2) y.data[i] += x[2].data[channel(i)];
  }
  return y;
}

void add_norms(OpCases& table) {
  const OpInput x{.shape = {batch, 4, 3}, .named_axis = 2};
  const auto of = [](int64_t count) { return [count](int64_t i) { return i % count; }; };
  table.push_back({"layer_norm, bare",
                   floats,
                   {x},
                   [](Exprs in) { return layer_norm(in[0], {.epsilon = 0.1}); },
                   [=](Tensors in) { return normalize(in, 3, true, of(3)); }});
  table.push_back({"layer_norm, over two axes",
                   floats,
                   {x, {{4, 3}, -1, 1}, {{4, 3}, -1, 1}},
                   [](Exprs in) { return layer_norm(in[0], {in[1], in[2], 0.1}); },
                   [=](Tensors in) { return normalize(in, 12, true, of(12)); }});
  table.push_back({"rms_norm",
                   floats,
                   {x, {{3}, -1, 1}},
                   [](Exprs in) { return rms_norm(in[0], {.weight = in[1], .epsilon = 0.1}); },
                   [=](Tensors in) { return normalize(in, 3, false, of(3)); }});
  table.push_back(
      {"group_norm",
       floats,
       {x, {{4}, -1, 1}, {{4}, -1, 1}},
       [](Exprs in) { return group_norm(in[0], 2, {in[1], in[2], 0.1}); },
       [](Tensors in) { return normalize(in, 6, true, [](int64_t i) { return i / 3 % 4; }); }});
}

// x is the logits [N, 3], the labels or probabilities, and the class weights. Label 1 is ignored.
Tensor entropies(Tensors x, double smoothing, bool averaged) {
  const bool soft = x[1].shape.size() == 2;
  double total = 0;
  double shares = 0;
  Tensor losses = tabulate({x[0].shape[0]}, [&](const Index& at) {
    const int64_t n = at[0];
    if (!soft && x[1][{n}] == 1) return 0.0;
    const double log_sum =
        std::log(std::exp(x[0][{n, 0}]) + std::exp(x[0][{n, 1}]) + std::exp(x[0][{n, 2}]));
    double loss = 0;
    for (int64_t c = 0; c < 3; ++c) {
      const double target = soft ? x[1][{n, c}] : x[1][{n}] == static_cast<double>(c) ? 1 : 0;
      loss += x[2][{c}] * (target * (1 - smoothing) + smoothing / 3) * (log_sum - x[0][{n, c}]);
    }
    shares += soft ? 1 : x[2][{static_cast<int64_t>(x[1][{n}])}];
    total += loss;
    return loss;
  });
  return averaged ? Tensor{{}, {total / shares}} : losses;
}

void add_entropies(OpCases& table) {
  for (const bool soft : {false, true}) {
    for (const bool averaged : {false, true}) {
      table.push_back({soft ? "cross_entropy, with soft targets" : "cross_entropy, with options",
                       floats,
                       {{{batch, 3}},
                        soft ? OpInput{{batch, 3}, 0, 1} : OpInput{{batch}, 0, 2, DType::i32},
                        {{3}, 0.5, 1}},
                       [=](Exprs x) {
                         const auto ignore = soft ? std::nullopt : std::optional<int64_t>(1);
                         return cross_entropy(x[0], x[1], {ignore, x[2], 0.2, averaged});
                       },
                       [=](Tensors x) { return entropies(x, 0.2, averaged); }});
    }
  }
}

}  // namespace

void add_transformer_cases(OpCases& table) {
  add_attentions(table);
  add_norms(table);
  add_entropies(table);
}

}  // namespace tutti::test
