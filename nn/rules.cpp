// The optimizers' formulas, which are those of torch.optim. tutti/nn/optimizer.hpp says what a rule
// is.
#include <cmath>

#include "nn/optimizer.hpp"
#include "tutti/ops.hpp"

namespace tutti::nn {
namespace {

using Step = OptimizerStep;

void check_decay(const char* optimizer, double decay) {
  if (!(decay >= 0 && decay < 1)) refuse(optimizer, ": the decay must be in [0, 1), not ", decay);
}

void check_epsilon(const char* optimizer, double epsilon) {
  if (!(epsilon > 0 && std::isfinite(epsilon)))
    refuse(optimizer, ": epsilon must be above 0, not ", epsilon);
}

Expr velocity(const Step& step, double decay) {
  return step.advance("velocity", [&](const Expr& old) { return step.gradient + decay * old; });
}

// Moves a running mean towards value². The factors are multiplied from the left, as in PyTorch,
// since the square alone may overflow where the mean does not.
Expr with_square(const Expr& mean, double decay, const Expr& value) {
  return decay * mean + (1 - decay) * value * value;
}

Expr gradient_mean(const Step& step, double decay) {
  return step.advance("mean",
                      [&](const Expr& old) { return decay * old + (1 - decay) * step.gradient; });
}

Expr square_mean(const Step& step, double decay) {
  return step.advance("square_mean",
                      [&](const Expr& old) { return with_square(old, decay, step.gradient); });
}

}  // namespace

Optimizer sgd() {
  return Optimizer([](const Step& step) { return step.gradient; });
}

Optimizer momentum(double decay) {
  check_decay("momentum", decay);
  return Optimizer([decay](const Step& step) { return velocity(step, decay); });
}

Optimizer nesterov(double decay) {
  check_decay("nesterov", decay);
  return Optimizer(
      [decay](const Step& step) { return step.gradient + decay * velocity(step, decay); });
}

Optimizer adagrad(double epsilon) {
  check_epsilon("adagrad", epsilon);
  return Optimizer([epsilon](const Step& step) {
    const Expr total =
        step.advance("square_sum", [&](const Expr& old) { return old + square(step.gradient); });
    return step.gradient / (sqrt(total) + epsilon);
  });
}

Optimizer rmsprop(double decay, double epsilon) {
  check_decay("rmsprop", decay);
  check_epsilon("rmsprop", epsilon);
  return Optimizer(
      [=](const Step& step) { return step.gradient / (sqrt(square_mean(step, decay)) + epsilon); });
}

Optimizer adam(double decay, double square_decay, double epsilon) {
  check_decay("adam", decay);
  check_decay("adam", square_decay);
  check_epsilon("adam", epsilon);
  return Optimizer([=](const Step& step) {
    // A running mean that starts at zero has given its terms a total weight of 1 - decay^t after t
    // steps, so dividing by that removes the bias. It is in f64, since 1 - 0.999^t cancels badly.
    const Expr t = cast(step.count(), DType::f64);
    const DType dtype = step.gradient.dtype();
    const Expr unbias_mean = cast(1 / (1 - pow(decay, t)), dtype);
    const Expr unbias_root = cast(1 / sqrt(1 - pow(square_decay, t)), dtype);
    const Expr mean = gradient_mean(step, decay);
    const Expr squares = square_mean(step, square_decay);
    return mean * unbias_mean / (sqrt(squares) * unbias_root + epsilon);
  });
}

Optimizer adamw(const AdamWOptions& options) {
  detail::check_weight_decay(options.weight_decay);
  return detail::OptimizerState::with_decoupled_decay(
      adam(options.decay, options.square_decay, options.epsilon), options.weight_decay);
}

Optimizer adamax(double decay, double max_decay, double epsilon) {
  check_decay("adamax", decay);
  check_decay("adamax", max_decay);
  check_epsilon("adamax", epsilon);
  return Optimizer([=](const Step& step) {
    const Expr unbias = 1 / (1 - pow(decay, cast(step.count(), DType::f64)));
    const Expr mean = gradient_mean(step, decay);
    const Expr largest = step.advance("max", [&](const Expr& old) {
      return maximum(max_decay * old, abs(step.gradient) + epsilon);
    });
    return mean * cast(unbias, mean.dtype()) / largest;
  });
}

Optimizer adadelta(double decay, double epsilon) {
  check_decay("adadelta", decay);
  check_epsilon("adadelta", epsilon);
  return Optimizer([=](const Step& step) {
    const Expr squares = square_mean(step, decay);
    Expr direction;
    step.advance("step_square_mean", [&](const Expr& old) {
      direction = sqrt(old + epsilon) / sqrt(squares + epsilon) * step.gradient;
      return with_square(old, decay, direction);
    });
    return direction;
  });
}

}  // namespace tutti::nn
