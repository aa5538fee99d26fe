// Turns gradients and an optimizer's rule into updates, and keeps the optimizer's state variables.
#include "nn/optimizer.hpp"

#include <set>

#include "compile/ops/build.hpp"
#include "compile/registry.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

// A decaying state would get stuck among the subnormal numbers, on which some CPUs are very slow.
Expr without_subnormals(const Expr& state) { return make(op::Map{Fn::flush_subnormal}, {state}); }

Expr like(const Shared& parameter, const Expr& value, const char* what) {
  if (is_empty(value)) refuse("its rule gave no ", what, " for ", parameter.name());
  if (value.dtype() != parameter.dtype() || value.dims() != parameter.dims()) {
    refuse("its rule gave a ", what, " of ", nn::type_of(value), " for ", parameter.name(),
           ", which is ", nn::type_of(parameter));
  }
  return value;
}

}  // namespace

nn::Optimizer OptimizerState::with_decoupled_decay(nn::Optimizer optimizer, double weight_decay) {
  optimizer.state_->decoupled_decay_ = weight_decay;
  return optimizer;
}

void OptimizerState::step(const Shared& parameter, Expr gradient, const nn::ParameterGroup& group,
                          Scope scope, std::vector<Update>& updates) {
  // If the loss may not reach the parameter, each update keeps the old value where it does not.
  const Expr reached = reach_of(gradient);
  const auto update = [&](const Shared& variable, const Expr& next) {
    updates.push_back({variable, is_empty(reached) ? next : where(reached, next, variable), scope});
    return next;
  };
  std::set<std::string> advanced;
  const auto advance = [&](const std::string& name, const std::function<Expr(const Expr&)>& next) {
    if (name.empty() || name == "steps" || !advanced.insert(name).second)
      refuse("its rule must advance each state once, under a name of its own, unlike '", name,
             '\'');
    const Shared state = slot(parameter, name, nn::type_of(parameter));
    return update(state, without_subnormals(like(parameter, next(state), "state")));
  };
  Expr number;
  const auto count = [&] {
    const Shared steps = slot(parameter, "steps", {DType::i64, {}});
    return is_empty(number) ? number = update(steps, steps + 1) : number;
  };
  const double decay = group.weight_decay.value_or(decoupled_decay_.value_or(0));
  check_weight_decay(decay);
  if (decay > 0 && !decoupled_decay_) gradient = gradient + parameter * decay;
  Expr direction = like(parameter, rule_({parameter, gradient, advance, count}), "direction");
  if (decay > 0 && decoupled_decay_) direction = direction + parameter * decay;
  update(parameter, parameter - direction * group.rate);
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

Optimizer::Optimizer(OptimizerRule rule) {
  if (!rule) refuse("an optimizer needs a rule");
  state_ = std::make_shared<detail::OptimizerState>(std::move(rule));
}

std::vector<Shared> parameters_of(const std::vector<ParameterGroup>& groups) {
  std::vector<Shared> all;
  for (const ParameterGroup& group : groups)
    all.insert(all.end(), group.parameters.begin(), group.parameters.end());
  return all;
}

std::vector<Update> Optimizer::minimize(const Arg& loss, const std::vector<Shared>& parameters,
                                        const Operand& rate, Sync sync) const {
  return minimize(loss, {ParameterGroup{parameters, rate}}, sync);
}

std::vector<Update> Optimizer::minimize(const Arg& loss, const std::vector<ParameterGroup>& groups,
                                        Sync sync) const {
  const Scope scope = sync == Sync::local ? Scope::worker : Scope::team;
  return apply(groups, gradients(loss, parameters_of(groups), sync), scope, loss.location);
}

std::vector<Shared> Optimizer::state() const { return state_->variables(); }

std::vector<Update> Optimizer::apply(const std::vector<Shared>& parameters,
                                     const std::vector<Expr>& gradients, const Operand& rate,
                                     Scope scope, std::source_location where) const {
  return apply({ParameterGroup{parameters, rate}}, gradients, scope, where);
}

std::vector<Update> Optimizer::apply(const std::vector<ParameterGroup>& groups,
                                     const std::vector<Expr>& gradients, Scope scope,
                                     std::source_location where) const {
  const LocationScope location("the optimizer", where);
  const std::vector<Shared> parameters = parameters_of(groups);
  if (parameters.empty()) {
    refuse("it was given no parameters; a module has none until its layers have ",
           "been called, so build the loss first, and it lists none that are frozen");
  }
  detail::check_gradients(parameters, gradients);
  std::vector<Update> updates;
  std::set<const detail::Node*> seen;
  for (auto gradient = gradients.begin(); const ParameterGroup& group : groups) {
    for (const Shared& parameter : group.parameters) {
      if (detail::is_half(parameter.dtype())) {
        refuse("the parameter ", parameter.name(), " is ", parameter.dtype(), ", in which small ",
               "updates would be lost; keep it f32, and give the function the `precision` bf16");
      }
      if (!is_float(parameter.dtype()))
        refuse("the parameter ", parameter.name(), " is not floating point");
      if (!seen.insert(&detail::node_of(parameter)).second)
        refuse("the parameter ", parameter.name(), " is listed twice; put it in one group only");
      state_->step(parameter, *gradient++, group, scope, updates);
    }
  }
  return updates;
}

}  // namespace tutti::nn
