// Optimizers, and learning-rate schedules. An optimizer takes no steps itself: it returns the
// updates of one step, which go into a FunctionSpec. See docs/training.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <source_location>
#include <vector>

#include "tutti/nn/module.hpp"

namespace tutti::detail {
class OptimizerState;
}

#pragma GCC visibility push(default)
namespace tutti::nn {

// An update rule and its state. Copies share the state.
class Optimizer {
 public:
  // Returns the updates for one step down the gradient of `loss`. `rate` may be an input of the
  // function. A parameter that the loss does not reach stays as it is, and so does its state.
  std::vector<Update> minimize(const Arg& loss, const std::vector<Shared>& parameters,
                               const Operand& rate, Sync sync = Sync::global) const;
  // Returns the updates for one step along gradients that you made, one for each parameter.
  std::vector<Update> apply(const std::vector<Shared>& parameters,
                            const std::vector<Expr>& gradients, const Operand& rate,
                            Scope scope = Scope::team,
                            std::source_location where = std::source_location::current()) const;

  // Returns the state variables made so far, named "<parameter>.<state>". A checkpoint needs them.
  std::vector<Shared> state() const;

 private:
  friend class detail::OptimizerState;
  Optimizer() = default;
  std::shared_ptr<detail::OptimizerState> state_;
};

// Gradient descent: plain, and with two kinds of momentum. All the rules here are PyTorch's.
Optimizer sgd();
Optimizer momentum(double decay = 0.9);
Optimizer nesterov(double decay = 0.9);

// Rules that scale each element's step by the size of its past gradients.
Optimizer adagrad(double epsilon = 1e-10);
Optimizer rmsprop(double decay = 0.99, double epsilon = 1e-8);
Optimizer adam(double decay = 0.9, double square_decay = 0.999, double epsilon = 1e-8);
Optimizer adadelta(double decay = 0.9, double epsilon = 1e-6);

// Returns the gradients that `minimize` would use, for a program that changes them before `apply`.
// Those of Sync::local need Scope::worker there.
std::vector<Expr> gradients(const Arg& loss, const std::vector<Shared>& parameters,
                            Sync sync = Sync::global);
// Scales all the gradients by one factor, so that their joint 2-norm is at most `limit`.
std::vector<Expr> clip_by_global_norm(const std::vector<Expr>& gradients, double limit,
                                      std::source_location where = std::source_location::current());
// Adds `decay` times each parameter to its gradient, as PyTorch's weight_decay does.
std::vector<Expr> add_weight_decay(const std::vector<Expr>& gradients,
                                   const std::vector<Shared>& parameters, double decay,
                                   std::source_location where = std::source_location::current());

// A schedule gives the learning rate at each step, counted from 0. Pass that rate to the function
// as an input, so that nothing is compiled anew.
using Schedule = std::function<double(std::int64_t step)>;
// Multiplies the rate by `gamma` after each `every` steps.
Schedule step_decay(double rate, double gamma, std::int64_t every);
// Lowers the rate along half a cosine, to reach 0 after `steps`.
Schedule cosine_decay(double rate, std::int64_t steps);
// Rises in a straight line to the schedule's first rate, over `steps`. Then the schedule starts.
Schedule warmed_up(Schedule schedule, std::int64_t steps);

}  // namespace tutti::nn
#pragma GCC visibility pop
