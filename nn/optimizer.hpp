// What an update rule is. To add an optimizer, write one in rules.cpp.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

#include "nn/support.hpp"
#include "tutti/nn/optimizer.hpp"

namespace tutti::detail {

// One step of one parameter, as a rule sees it. Its types have been checked, so no op on it fails.
struct OptimizerStep {
  Expr gradient;
  // Gives the state `name`, which has the parameter's type and starts at zero, the value
  // `next(old value)`, and returns that.
  std::function<Expr(const std::string& name, const std::function<Expr(const Expr&)>& next)>
      advance;
  // The number of this step, from 1, as i64.
  std::function<Expr()> count;
};

// Returns the direction d of the step, which is: parameter -= rate * d.
using OptimizerRule = std::function<Expr(const OptimizerStep&)>;

class OptimizerState {
 public:
  static nn::Optimizer make(OptimizerRule rule);

  // Appends the updates of `parameter` and of its state.
  void step(const Shared& parameter, const Expr& gradient, const Operand& rate, Scope scope,
            nn::Line line, std::vector<Update>& updates);
  const std::vector<Shared>& variables() const { return variables_; }

 private:
  struct Slots {
    Shared parameter;  // Keeps the key's address from being reused.
    std::map<std::string, Shared> by_name;
  };
  Shared slot(const Shared& parameter, const std::string& name, const Type& type, nn::Line line);

  OptimizerRule rule_;
  // By the address of the parameter's name, since two variables may have equal names.
  std::map<const std::string*, Slots> slots_;
  std::vector<Shared> variables_;
};

// Throws Error unless each parameter has one gradient of its own type.
void check_gradients(const std::vector<Shared>& parameters, const std::vector<Expr>& gradients,
                     nn::Line line);

}  // namespace tutti::detail
