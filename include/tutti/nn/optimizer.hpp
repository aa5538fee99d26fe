// Optimizers, and learning-rate schedules. An optimizer takes no steps itself: it returns the
// updates of one step, which go into a FunctionSpec. See docs/training.md.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <vector>

#include "tutti/nn/module.hpp"

namespace tutti::detail {
class OptimizerState;
}

#pragma GCC visibility push(default)
namespace tutti::nn {

// What the rule of an optimizer is given for one parameter.
struct OptimizerStep {
  Expr parameter, gradient;
  // Updates the state called `name` to `next(old value)`, and returns the new value. The state has
  // the parameter's type, and starts at zero.
  std::function<Expr(const std::string& name, const std::function<Expr(const Expr&)>& next)>
      advance;
  // Returns the number of this step, from 1, as i64.
  std::function<Expr()> count;
};
// A rule returns the direction d of the step: parameter -= rate * d.
using OptimizerRule = std::function<Expr(const OptimizerStep&)>;

// Parameters that share a rate, which may be an input of the function, and a weight decay. As in
// PyTorch, AdamW takes the decay off the weights, and any other optimizer adds it to the gradients.
struct ParameterGroup {
  std::vector<Shared> parameters;
  Operand rate;
  std::optional<double> weight_decay{};  // If it is not given, AdamW's own, or else none.
};
std::vector<Shared> parameters_of(const std::vector<ParameterGroup>& groups);  // All, in order.

// An update rule and its state. Copies share the state.
class Optimizer {
 public:
  explicit Optimizer(OptimizerRule rule);  // Makes an optimizer of your own.

  // Returns the updates for one step down the gradient of `loss`. `rate` may be an input of the
  // function. A parameter that the loss does not reach stays as it is, and so does its state.
  std::vector<Update> minimize(const Arg& loss, const std::vector<Shared>& parameters,
                               const Operand& rate, Sync sync = Sync::global) const;
  // Returns the updates for one step along gradients that you made, one for each parameter.
  std::vector<Update> apply(const std::vector<Shared>& parameters,
                            const std::vector<Expr>& gradients, const Operand& rate,
                            Scope scope = Scope::team,
                            std::source_location where = std::source_location::current()) const;

  // The same two for groups. The gradients are those of `parameters_of(groups)`.
  std::vector<Update> minimize(const Arg& loss, const std::vector<ParameterGroup>& groups,
                               Sync sync = Sync::global) const;
  std::vector<Update> apply(const std::vector<ParameterGroup>& groups,
                            const std::vector<Expr>& gradients, Scope scope = Scope::team,
                            std::source_location where = std::source_location::current()) const;

  // Returns the state variables made so far, named "<parameter>.<state>". A checkpoint needs them.
  std::vector<Shared> state() const;

 private:
  friend class detail::OptimizerState;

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
Optimizer adamax(double decay = 0.9, double max_decay = 0.999, double epsilon = 1e-8);
Optimizer adadelta(double decay = 0.9, double epsilon = 1e-6);

// Adam, whose every step also takes rate * weight_decay of each weight off that weight.
struct AdamWOptions {
  double weight_decay = 0.01;
  double decay = 0.9, square_decay = 0.999, epsilon = 1e-8;
};
Optimizer adamw(const AdamWOptions& options = {});

// Returns the gradients that `minimize` would use, for a program that changes them before `apply`.
// Those of Sync::local need Scope::worker there.
std::vector<Expr> gradients(const Arg& loss, const std::vector<Shared>& parameters,
                            Sync sync = Sync::global);
// Returns their joint 2-norm, as f64. A function that also clips them computes it once.
Expr global_norm(const std::vector<Expr>& gradients,
                 std::source_location where = std::source_location::current());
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
