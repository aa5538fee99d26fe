// The inside of nn::Optimizer: a rule, which is the optimizer's formula, and the state variables
// that the rule asks for. To add an optimizer, write its rule in rules.cpp.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "nn/support.hpp"
#include "tutti/nn/optimizer.hpp"

namespace tutti::detail {

// The state that all copies of one nn::Optimizer share.
class OptimizerState {
 public:
  explicit OptimizerState(nn::OptimizerRule rule) : rule_(std::move(rule)) {}
  // Makes its weight decay one of the weights themselves, with this default.
  static nn::Optimizer with_decoupled_decay(nn::Optimizer optimizer, double weight_decay);

  // Appends the updates of `parameter` and of its state.
  void step(const Shared& parameter, Expr gradient, const nn::ParameterGroup& group, Scope scope,
            std::vector<Update>& updates);
  const std::vector<Shared>& variables() const { return variables_; }

 private:
  struct Slots {
    Shared parameter;  // Keeps the key's address from being reused.
    std::map<std::string, Shared> by_name;
  };
  // Returns the parameter's state variable of this name, and makes it on first use.
  Shared slot(const Shared& parameter, const std::string& name, const Type& type);

  nn::OptimizerRule rule_;
  std::optional<double> decoupled_decay_;
  // The key is the address of the parameter's name, since two variables may have equal names.
  std::map<const std::string*, Slots> slots_;
  std::vector<Shared> variables_;  // All the slots, in the order in which they were made.
};

void check_weight_decay(double decay);
// Throws Error unless each parameter has one gradient of its own type.
void check_gradients(const std::vector<Shared>& parameters, const std::vector<Expr>& gradients);

}  // namespace tutti::detail
