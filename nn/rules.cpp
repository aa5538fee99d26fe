// The optimizers' formulas.
#include "nn/optimizer.hpp"
#include "tutti/ops.hpp"

namespace tutti::nn {
namespace {

using Step = detail::OptimizerStep;
constexpr auto make = detail::OptimizerState::make;

void check_decay(const char* optimizer, double decay) {
  if (!(decay >= 0 && decay < 1)) refuse(optimizer, ": the decay must be in [0, 1), not ", decay);
}

Expr gradient_plus(const Step& step, double factor, const Expr& value) {
  const Line line = step.line;
  return line(step.gradient) + line(line(factor) * line(value));
}

Expr velocity(const Step& step, double decay) {
  return step.advance("velocity", [&](const Expr& old) { return gradient_plus(step, decay, old); });
}

}  // namespace

Optimizer sgd() {
  return make([](const Step& step) { return step.gradient; });
}

Optimizer momentum(double decay) {
  check_decay("momentum", decay);
  return make([decay](const Step& step) { return velocity(step, decay); });
}

Optimizer nesterov(double decay) {
  check_decay("nesterov", decay);
  return make(
      [decay](const Step& step) { return gradient_plus(step, decay, velocity(step, decay)); });
}

}  // namespace tutti::nn
