#include "tutti/nn/mixture.hpp"

#include <algorithm>
#include <string>

#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

void check_mixture(const Layer& layer, const Expert& expert, const MixtureOptions& options) {
  layer.require_floats();
  layer.require_positive("experts", options.experts);
  constexpr std::int64_t most_experts = 1 << 16;  // As places of an all_to_all.
  if (options.experts > most_experts)
    layer.refuse("there may be at most ", most_experts, " experts, not ", options.experts);
  layer.require_positive("top_k", options.top_k);
  if (layer.x.dims.size() < 2) layer.refuse("it takes [rows, ..., features], not ", layer.x);
  if (!expert) layer.refuse("it needs a function that builds an expert");
  if (!(options.noise >= 0 && std::isfinite(options.noise)))
    layer.refuse("the noise must be finite and >= 0, not ", options.noise);
  if (const double factor = options.capacity_factor.value_or(1);
      !(factor > 0 && std::isfinite(factor)))
    layer.refuse("the capacity factor must be above 0, not ", factor,
                 "; leave it out for no limit");
}

// Whether each choice, of [n, k, experts], finds room. All first choices queue before any second
// one, and each in the order of the batch.
Expr finds_room(const Expr& choices, double factor, Line line) {
  const Dim count = choices.dims()[0] * choices.dims()[1];
  const Expr even = extent(count, DType::f64, line.where) / *choices.dims()[2].fixed();
  const Expr totals = sum(line(choices), 0);
  const Expr position = cumsum(line(choices), 0) + (cumsum(line(totals), 0) - totals);
  return cast(sum(line(position * choices), -1), DType::f64) <= ceil(even * factor);
}

}  // namespace

Mixture mixture(const Module& module, const Arg& x, const Expert& expert,
                const MixtureOptions& options) {
  const Layer layer("mixture", x);
  const Line line = layer.line;
  check_mixture(layer, expert, options);
  const std::int64_t experts = options.experts;
  const std::int64_t k = std::min(options.top_k, experts);
  const DType dtype = layer.x.dtype;
  const Expr flat = reshape(x, {-1, layer.width(-1)});
  const Dim n = flat.dims()[0];

  Expr logits = linear(module["gate"], line(flat), experts, /*bias=*/false);
  if (module.training() && options.noise > 0)
    logits = logits + normal(logits.dims(), dtype, line.where) *
                          (options.noise / static_cast<double>(experts));
  const Expr scores = softmax(line(logits), 1);
  auto [weights, chosen] = top_k(line(scores), k);
  if (k > 1) weights = line(weights) / sum(line(weights), 1, true);

  Expr choices = one_hot(line(chosen), experts, DType::i32);
  const Expr first_choices = cast(squeeze(slice(choices, 1, 0, 1), 1), dtype);
  const Expr balance = sum(mean(line(scores), 0) * mean(line(first_choices), 0)) * experts;
  if (options.capacity_factor) {
    const Expr taken = finds_room(choices, *options.capacity_factor, line);
    chosen = where(line(taken), chosen, -1);
    choices = where(line(expand_dims(taken, -1)), choices, 0);
  }

  const AllToAll exchange = all_to_all(line(chosen), experts);
  std::vector<Expr> parts =
      exchange.send(line(broadcast_to(expand_dims(flat, 1), {n, k, flat.dims()[1]})));
  for (std::int64_t index = 0; index < experts; ++index)
    parts[index] = expert(module["experts"][std::to_string(index)], parts[index]);
  const Expr answers = exchange.send_back(parts, line.where);

  std::vector<Dim> per_answer{n, k};
  per_answer.resize(answers.dims().size(), 1);
  std::vector<Dim> dims(layer.x.dims.begin(), layer.x.dims.end() - 1);
  dims.insert(dims.end(), answers.dims().begin() + 2, answers.dims().end());
  const Expr output = sum(line(line(answers) * reshape(line(weights), per_answer)), 1);
  return {reshape(line(output), dims), balance, cast(sum(line(choices), {0, 1}), DType::i64)};
}

}  // namespace tutti::nn
