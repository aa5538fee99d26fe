// Making gradients, and changing them before a step.
#include <cmath>

#include "compile/ops/build.hpp"
#include "nn/optimizer.hpp"
#include "tutti/ops.hpp"

namespace tutti {

void detail::check_gradients(const std::vector<Shared>& parameters,
                             const std::vector<Expr>& gradients, nn::Line line) {
  if (gradients.size() != parameters.size()) {
    line.refuse("the optimizer needs one gradient for each parameter, not ", gradients.size(),
                " for ", parameters.size());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (gradients[i].dtype() != parameters[i].dtype() ||
        gradients[i].dims() != parameters[i].dims()) {
      line.refuse("the parameter ", parameters[i].name(), " is ", nn::type_of(parameters[i]),
                  ", but its gradient is ", nn::type_of(gradients[i]));
    }
  }
}

namespace nn {
namespace {

// Changes a gradient, and keeps for the optimizer whether the loss reaches its parameter.
void change(Expr& gradient, const Expr& changed, Line line) {
  const detail::LocationScope location("the optimizer", line.where);
  const Expr reached = detail::reach_of(gradient);
  gradient = detail::is_empty(reached) ? changed : where(reached, changed, 0);
}

}  // namespace

std::vector<Expr> gradients(const Arg& loss, const std::vector<Shared>& parameters, Sync sync) {
  std::vector<Expr> result = grad(loss, parameters);
  // Sync::global needs no more: an update is the one-device answer by default.
  if (sync == Sync::average) {
    for (Expr& gradient : result)
      change(gradient, combine({gradient, loss.location}, Reduce::avg), {loss.location});
  }
  return result;
}

std::vector<Expr> clip_by_global_norm(const std::vector<Expr>& gradients, double limit,
                                      std::source_location where) {
  const Line line{where};
  if (!(limit > 0 && std::isfinite(limit)))
    line.refuse("clip_by_global_norm: the limit must be above 0, not ", limit);
  // In f64, or the squares of just the gradients that need clipping would overflow.
  Expr squares = full({}, line(0), DType::f64);
  for (const Expr& gradient : gradients)
    squares = squares + sum(square(cast(line(gradient), DType::f64)));
  const Expr factor = minimum(limit / (sqrt(squares) + 1e-6), 1);  // The margin is PyTorch's.
  std::vector<Expr> clipped = gradients;
  for (Expr& gradient : clipped)
    change(gradient, line(gradient) * cast(factor, gradient.dtype()), line);
  return clipped;
}

std::vector<Expr> add_weight_decay(const std::vector<Expr>& gradients,
                                   const std::vector<Shared>& parameters, double decay,
                                   std::source_location where) {
  const Line line{where};
  if (!(decay >= 0 && std::isfinite(decay)))
    line.refuse("add_weight_decay: the decay must be at least 0, not ", decay);
  detail::check_gradients(parameters, gradients, line);
  std::vector<Expr> result = gradients;
  for (std::size_t i = 0; i < result.size() && decay > 0; ++i)
    change(result[i], line(result[i]) + line(parameters[i]) * decay, line);
  return result;
}

}  // namespace nn
}  // namespace tutti
