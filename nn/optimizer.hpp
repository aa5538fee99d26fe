// The inside of nn::Optimizer: a rule, which is the optimizer's formula, and the state variables
// that the rule asks for. To add an optimizer, write its rule in rules.cpp.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "nn/support.hpp"
#include "tutti/nn/optimizer.hpp"

namespace tutti::detail {

// What a rule is given for one parameter. The types have been checked, so no op on them fails.
struct OptimizerStep {
  Expr gradient;
  // Updates the state called `name` to `next(old value)`, and returns the new value. The state has
  // the parameter's type, and starts at zero.
  std::function<Expr(const std::string& name, const std::function<Expr(const Expr&)>& next)>
      advance;
  // Returns the number of this step, from 1, as i64.
  std::function<Expr()> count;
};

// A rule returns the direction d of the step: parameter -= rate * d.
using OptimizerRule = std::function<Expr(const OptimizerStep&)>;

// The state that all copies of one nn::Optimizer share.
class OptimizerState {
 public:
  static nn::Optimizer make(OptimizerRule rule);

  // Appends the updates of `parameter` and of its state.
  void step(const Shared& parameter, const Expr& gradient, const Operand& rate, Scope scope,
            std::vector<Update>& updates);
  const std::vector<Shared>& variables() const { return variables_; }

 private:
  struct Slots {
    Shared parameter;  // Keeps the key's address from being reused.
    std::map<std::string, Shared> by_name;
  };
  // Returns the parameter's state variable of this name, and makes it on first use.
  Shared slot(const Shared& parameter, const std::string& name, const Type& type);

  OptimizerRule rule_;
  // The key is the address of the parameter's name, since two variables may have equal names.
  std::map<const std::string*, Slots> slots_;
  std::vector<Shared> variables_;  // All the slots, in the order in which they were made.
};

// Throws Error unless each parameter has one gradient of its own type.
void check_gradients(const std::vector<Shared>& parameters, const std::vector<Expr>& gradients);

}  // namespace tutti::detail
