// WeightAverage: a second set of parameters, which follows the first.
#include <unordered_map>

#include "compile/graph/node.hpp"
#include "compile/registry.hpp"
#include "nn/support.hpp"
#include "tutti/nn/module.hpp"
#include "tutti/ops.hpp"

namespace tutti::nn {

WeightAverage::WeightAverage(const Module& net, std::optional<double> decay)
    : parameters_(net.parameters()),
      averaged_(net.with_new_parameters()),
      averages_(averaged_.parameters()),
      count_(shared("n_averaged", zeros<std::int64_t>({}))),
      decay_(decay) {
  if (decay && !(*decay >= 0 && *decay < 1))
    refuse("WeightAverage: the decay must be in [0, 1), not ", *decay);
  if (parameters_.empty())
    refuse(
        "WeightAverage: the module has no parameters; call its layers first, and leave some "
        "unfrozen");
  for (const Shared& average : averages_)
    detail::node_of(average).variable->is_optimizer_state = true;
}

std::vector<Update> WeightAverage::after(std::vector<Update> step,
                                         std::source_location where) const {
  const LocationScope location("WeightAverage", where);
  std::unordered_map<const detail::Node*, Update> updates;
  for (const Update& update : step) updates.emplace(&detail::node_of(update.variable), update);
  const Expr count = cast(count_, DType::f64);
  const Expr share =
      decay_ ? tutti::where(count > 0, full({}, 1 - *decay_, DType::f64), 1) : 1 / (count + 1);
  for (std::size_t i = 0; i < parameters_.size(); ++i) {
    const auto found = updates.find(&detail::node_of(parameters_[i]));
    const Update next =
        found != updates.end() ? found->second : Update{parameters_[i], parameters_[i]};
    const Expr own = cast(share, parameters_[i].dtype());
    step.push_back({averages_[i], averages_[i] * (1 - own) + next.value * own, next.scope});
  }
  step.push_back({count_, count_ + 1});
  return step;
}

std::vector<Shared> WeightAverage::state() const {
  std::vector<Shared> all = averages_;
  all.push_back(count_);
  return all;
}

}  // namespace tutti::nn
