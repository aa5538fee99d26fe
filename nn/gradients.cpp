// Making gradients, and clipping them or adding weight decay before an optimizer applies them.
#include <cmath>

#include "compile/ops/build.hpp"
#include "nn/optimizer.hpp"
#include "tutti/ops.hpp"

namespace tutti {

void detail::check_weight_decay(double decay) {
  if (!(decay >= 0 && std::isfinite(decay))) refuse("the decay must be at least 0, not ", decay);
}

void detail::check_gradients(const std::vector<Shared>& parameters,
                             const std::vector<Expr>& gradients) {
  if (gradients.size() != parameters.size()) {
    refuse("it needs one gradient for each parameter, not ", gradients.size(), " for ",
           parameters.size());
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (gradients[i].dtype() != parameters[i].dtype() ||
        gradients[i].dims() != parameters[i].dims()) {
      refuse("the parameter ", parameters[i].name(), " is ", nn::type_of(parameters[i]),
             ", but its gradient is ", nn::type_of(gradients[i]));
    }
  }
}

namespace nn {
namespace {

// Replaces a gradient by `changed`. The optimizer skips a parameter that the loss does not reach,
// and asks reach_of which those are, so the new gradient must give the answer that the old one did.
void change(Expr& gradient, const Expr& changed) {
  const Expr reached = detail::reach_of(gradient);
  gradient = detail::is_empty(reached) ? changed : where(reached, changed, 0);
}

// In f32 the sum would overflow for just those gradients that most need clipping, and in f64 it
// would take a wide copy. So elements beyond 2^40 are summed apart, scaled down, as in Blue's
// algorithm. The two sums have no op in common, so each is one fused pass.
Expr sum_of_squares(const Expr& x) {
  if (x.dtype() != DType::f32) return sum(square(cast(x, DType::f64)));
  const Expr squares = square(x);
  const Expr usual = sum(where(squares > 0x1p80, 0, squares));
  const Expr scaled = x * 0x1p-80;
  const Expr huge = sum(square(where(abs(scaled) > 0x1p-40, scaled, 0)));
  return cast(usual, DType::f64) + cast(huge, DType::f64) * 0x1p160;
}

}  // namespace

std::vector<Expr> gradients(const Arg& loss, const std::vector<Shared>& parameters, Sync sync) {
  std::vector<Expr> result = grad(loss, parameters);
  // Sync::global needs no combine here, because an update is the one-device answer by default.
  if (sync != Sync::average) return result;
  const LocationScope location("gradients", loss);
  for (Expr& gradient : result) change(gradient, combine(gradient, Reduce::avg));
  return result;
}

Expr global_norm(const std::vector<Expr>& gradients, std::source_location where) {
  const LocationScope location("global_norm", where);
  Expr squares = full({}, 0, DType::f64);
  for (const Expr& gradient : gradients) squares = squares + sum_of_squares(gradient);
  return sqrt(squares);
}

std::vector<Expr> clip_by_global_norm(const std::vector<Expr>& gradients, double limit,
                                      std::source_location where) {
  const LocationScope location("clip_by_global_norm", where);
  if (!(limit > 0 && std::isfinite(limit))) refuse("the limit must be above 0, not ", limit);
  const Expr factor =
      minimum(limit / (global_norm(gradients) + 1e-6), 1);  // The margin is PyTorch's.
  std::vector<Expr> clipped = gradients;
  for (Expr& gradient : clipped) change(gradient, gradient * cast(factor, gradient.dtype()));
  return clipped;
}

std::vector<Expr> add_weight_decay(const std::vector<Expr>& gradients,
                                   const std::vector<Shared>& parameters, double decay,
                                   std::source_location where) {
  const LocationScope location("add_weight_decay", where);
  detail::check_weight_decay(decay);
  detail::check_gradients(parameters, gradients);
  std::vector<Expr> result = gradients;
  for (std::size_t i = 0; i < result.size() && decay > 0; ++i)
    change(result[i], result[i] + parameters[i] * decay);
  return result;
}

}  // namespace nn
}  // namespace tutti
