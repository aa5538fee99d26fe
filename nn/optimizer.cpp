// From a loss and a rule to the updates of a function.
#include "nn/optimizer.hpp"

#include "compile/ops/build.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

// A state that decays would stick at the smallest numbers, on which some CPUs are very slow.
Expr without_subnormals(const Expr& state) { return make(op::Map{Fn::flush_subnormal}, {state}); }

}  // namespace

nn::Optimizer OptimizerState::make(OptimizerRule rule) {
  nn::Optimizer optimizer;
  optimizer.state_ = std::make_shared<OptimizerState>();
  optimizer.state_->rule_ = std::move(rule);
  return optimizer;
}

void OptimizerState::step(const Shared& parameter, const Expr& gradient, const Operand& rate,
                          Scope scope, nn::Line line, std::vector<Update>& updates) {
  const LocationScope location("the optimizer", line.where);
  const Expr reached = reach_of(gradient);
  const auto update = [&](const Shared& variable, const Expr& next) {
    updates.push_back({variable, is_empty(reached) ? next : where(reached, next, variable), scope});
    return next;
  };
  const auto advance = [&](const std::string& name, const std::function<Expr(const Expr&)>& next) {
    const Shared state = slot(parameter, name, nn::type_of(parameter), line);
    return update(state, without_subnormals(next(state)));
  };
  const auto count = [&] {
    const Shared steps = slot(parameter, "steps", {DType::i64, {}}, line);
    return update(steps, steps + 1);
  };
  const Expr direction = rule_({gradient, advance, count});
  update(parameter, line(parameter) - line(line(direction) * rate));
}

Shared OptimizerState::slot(const Shared& parameter, const std::string& name, const Type& type,
                            nn::Line line) {
  Slots& slots = slots_[&parameter.name()];
  slots.parameter = parameter;
  if (const auto old = slots.by_name.find(name); old != slots.by_name.end()) return old->second;
  Shape shape;
  for (const Dim& dim : type.dims) {
    if (!dim.fixed()) {
      line.refuse("this optimizer keeps state for each element, so the parameter ",
                  parameter.name(), " needs a fixed shape, not ", nn::type_of(parameter));
    }
    shape.push_back(*dim.fixed());
  }
  return slots.by_name[name] = variables_.emplace_back(
             shared(parameter.name() + '.' + name, zeros(type.dtype, shape), line.where));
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
  const Line line{where};
  if (parameters.empty()) {
    line.refuse("the optimizer was given no parameters; a module has none until its layers have ",
                "been called, so build the loss first");
  }
  detail::check_gradients(parameters, gradients, line);
  std::vector<Update> updates;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!is_float(parameters[i].dtype()))
      line.refuse("the parameter ", parameters[i].name(), " is not floating point");
    state_->step(parameters[i], gradients[i], rate, scope, line, updates);
  }
  return updates;
}

}  // namespace tutti::nn
