// Turns gradients and an optimizer's rule into updates, and keeps the optimizer's state variables.
#include "nn/optimizer.hpp"

#include "compile/ops/build.hpp"
#include "compile/registry.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

// A decaying state would get stuck among the subnormal numbers, on which some CPUs are very slow.
Expr without_subnormals(const Expr& state) { return make(op::Map{Fn::flush_subnormal}, {state}); }

}  // namespace

nn::Optimizer OptimizerState::make(OptimizerRule rule) {
  nn::Optimizer optimizer;
  optimizer.state_ = std::make_shared<OptimizerState>();
  optimizer.state_->rule_ = std::move(rule);
  return optimizer;
}

void OptimizerState::step(const Shared& parameter, const Expr& gradient, const Operand& rate,
                          Scope scope, std::vector<Update>& updates) {
  // If the loss may not reach the parameter, each update keeps the old value where it does not.
  const Expr reached = reach_of(gradient);
  const auto update = [&](const Shared& variable, const Expr& next) {
    updates.push_back({variable, is_empty(reached) ? next : where(reached, next, variable), scope});
    return next;
  };
  const auto advance = [&](const std::string& name, const std::function<Expr(const Expr&)>& next) {
    const Shared state = slot(parameter, name, nn::type_of(parameter));
    return update(state, without_subnormals(next(state)));
  };
  const auto count = [&] {
    const Shared steps = slot(parameter, "steps", {DType::i64, {}});
    return update(steps, steps + 1);
  };
  const Expr direction = rule_({gradient, advance, count});
  update(parameter, parameter - direction * rate);
}

Shared OptimizerState::slot(const Shared& parameter, const std::string& name, const Type& type) {
  Slots& slots = slots_[&parameter.name()];
  slots.parameter = parameter;
  if (const auto old = slots.by_name.find(name); old != slots.by_name.end()) return old->second;
  // The state of a sliced parameter is declared without rows, and takes those of the parameter.
  const bool sliced = !type.dims.empty() && type.dims[0] == rows;
  Shape shape;
  for (const Dim& dim : type.dims) {
    if (!dim.fixed() && dim != rows) {
      refuse("it keeps state for each element, so the parameter ", parameter.name(),
             " needs a fixed shape, apart from `rows`, not ", nn::type_of(parameter));
    }
    shape.push_back(dim.fixed().value_or(0));
  }
  const Shared state = make_variable(parameter.name() + '.' + name, type, Recipe{shape});
  node_of(state).variable->is_optimizer_state = true;
  if (sliced) node_of(state).variable->shaped_like = parameter;
  return slots.by_name[name] = variables_.emplace_back(state);
}

}  // namespace tutti::detail

namespace tutti::nn {

std::vector<Update> Optimizer::minimize(const Arg& loss, const std::vector<Shared>& parameters,
                                        const Operand& rate, Sync sync) const {
  const Scope scope = sync == Sync::local ? Scope::worker : Scope::team;
  return apply(parameters, gradients(loss, parameters, sync), rate, scope, loss.location);
}

std::vector<Shared> Optimizer::state() const { return state_->variables(); }

std::vector<Update> Optimizer::apply(const std::vector<Shared>& parameters,
                                     const std::vector<Expr>& gradients, const Operand& rate,
                                     Scope scope, std::source_location where) const {
  const LocationScope location("the optimizer", where);
  if (parameters.empty()) {
    refuse("it was given no parameters; a module has none until its layers have ",
           "been called, so build the loss first");
  }
  detail::check_gradients(parameters, gradients);
  std::vector<Update> updates;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!is_float(parameters[i].dtype()))
      refuse("the parameter ", parameters[i].name(), " is not floating point");
    state_->step(parameters[i], gradients[i], rate, scope, updates);
  }
  return updates;
}

}  // namespace tutti::nn
