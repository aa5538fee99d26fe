// A mixture of experts, in three steps: a gate sends each vector to its experts through an
// all_to_all, the user's function builds each expert, and the answers return to be weighted.
#include "tutti/nn/mixture.hpp"

#include <algorithm>
#include <string>

#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

void check_mixture(const Layer& layer, const Expert& expert, const MixtureOptions& options) {
  layer.require_floats();
  require_positive("experts", options.experts);
  constexpr std::int64_t most_experts = 1 << 16;  // This is the limit of all_to_all.
  if (options.experts > most_experts)
    refuse("there may be at most ", most_experts, " experts, not ", options.experts);
  require_positive("top_k", options.top_k);
  if (layer.x.dims.size() < 2) refuse("it takes [rows, ..., features], not ", layer.x);
  if (!expert) refuse("it needs a function that builds an expert");
  if (!(options.noise >= 0 && std::isfinite(options.noise)))
    refuse("the noise must be finite and >= 0, not ", options.noise);
  if (const double factor = options.capacity_factor.value_or(1);
      !(factor > 0 && std::isfinite(factor)))
    refuse("the capacity factor must be above 0, not ", factor, "; leave it out for no limit");
}

// Returns, as [n, k], whether each choice is within its expert's capacity. `choices` is one-hot,
// [n, k, experts]. All first choices queue before any second one, and each kind in batch order. So
// a choice's position in its expert's queue, from 1, is the running count of its own kind plus the
// totals of the kinds before it.
Expr within_capacity(const Expr& choices, double factor) {
  const Dim count = choices.dims()[0] * choices.dims()[1];
  const Expr even_share = extent(count, DType::f64) / *choices.dims()[2].fixed();
  const Expr totals = sum(choices, 0);
  const Expr position = cumsum(choices, 0) + (cumsum(totals, 0) - totals);
  return cast(sum(position * choices, -1), DType::f64) <= ceil(even_share * factor);
}

// What the gate decided for the n vectors of the input, each of which goes to k experts.
struct Dispatch {
  AllToAll exchange;
  std::vector<Expr> inputs;  // The vectors that each expert gets.
  Expr weights;              // [n, k]: the weight of each answer.
  Expr choices;              // [n, k, experts]: one-hot, or all zeros for a dropped choice.
  Expr balance_loss;
};

Dispatch dispatch(const Module& module, const Arg& x, const Expert& expert,
                  const MixtureOptions& options) {
  const Layer layer("mixture", module, x);
  check_mixture(layer, expert, options);
  const std::int64_t experts = options.experts;
  const std::int64_t k = std::min(options.top_k, experts);
  const DType dtype = layer.x.dtype;
  const Expr flat = reshape(x, {-1, layer.width(-1)});

  Expr logits = linear(module["gate"], flat, experts, /*bias=*/false);
  if (module.training() && options.noise > 0)
    logits = logits + normal(logits.dims(), dtype) * (options.noise / static_cast<double>(experts));
  const Expr scores = softmax(logits, 1);
  auto [weights, chosen] = top_k(scores, k);
  if (k > 1) weights = weights / sum(weights, 1, true);

  // The balancing loss is experts * Σ (mean score) * (share of first choices). With an even spread
  // both factors are 1 / experts, so it is 1. Only the scores carry a gradient.
  Expr choices = one_hot(chosen, experts, DType::i32);
  const Expr first_choices = cast(squeeze(slice(choices, 1, 0, 1), 1), dtype);
  const Expr balance_loss = sum(mean(scores, 0) * mean(first_choices, 0)) * experts;
  if (options.capacity_factor) {
    const Expr taken = within_capacity(choices, *options.capacity_factor);
    chosen = where(taken, chosen, -1);
    choices = where(expand_dims(taken, -1), choices, 0);
  }

  const AllToAll exchange = all_to_all(chosen, experts);
  const Expr repeated = broadcast_to(expand_dims(flat, 1), {flat.dims()[0], k, flat.dims()[1]});
  return {exchange, exchange.send(repeated), weights, choices, balance_loss};
}

}  // namespace

Mixture mixture(const Module& module, const Arg& x, const Expert& expert,
                const MixtureOptions& options) {
  auto [exchange, values, weights, choices, balance_loss] = dispatch(module, x, expert, options);
  // No scope is open here, so the experts' ops cite their own lines.
  for (std::int64_t index = 0; index < options.experts; ++index)
    values[index] = expert(module["experts"][std::to_string(index)], values[index]);

  const LocationScope location("mixture", x);
  const Expr answers = exchange.send_back(values);  // [n, k, ...]
  std::vector<Dim> per_answer = weights.dims();
  per_answer.resize(answers.dims().size(), 1);
  std::vector<Dim> dims(x.value.dims().begin(), x.value.dims().end() - 1);
  dims.insert(dims.end(), answers.dims().begin() + 2, answers.dims().end());
  const Expr output = sum(answers * reshape(weights, per_answer), 1);
  return {reshape(output, dims), balance_loss, cast(sum(choices, {0, 1}), DType::i64)};
}

}  // namespace tutti::nn
