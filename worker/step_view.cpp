#include "worker/step_view.hpp"

#include <algorithm>

#include "compile/graph/node.hpp"
#include "compile/registry.hpp"

namespace tutti::detail {
namespace {

// Names a fused op by the distinct functions in it.
std::string name_of_program(const op::Fused& fused) {
  constexpr std::size_t most_named = 5;
  std::vector<std::string_view> names;
  for (const op::Fused::Value& value : fused.values) {
    const auto* apply = std::get_if<op::Fused::Apply>(&value.source);
    if (apply != nullptr && std::ranges::count(names, info(apply->fn).name) == 0)
      names.emplace_back(info(apply->fn).name);
  }
  if (fused.summed_axes > 0) names.emplace_back("sum");
  if (names.empty())
    return std::holds_alternative<Number>(fused.values[0].source) ? "fill" : "rearrange";
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), most_named); ++i)
    text.append(i == 0 ? "" : "+").append(names[i]);
  return names.size() > most_named ? text + "+..." : text;
}

}  // namespace

std::string name_of(const Step& step) {
  if (step.is<step::Load>()) return "load";
  if (const auto* kernel = step.as<step::UserKernel>()) return kernel_info(kernel->id).name;
  if (step.is<step::Accumulate>()) return "accumulate";
  if (step.is<step::Gather>()) return "gather";
  if (const auto* start = step.as<step::StartCollectives>())
    return reduces(start->items[0].collective.reduce) ? "all_reduce" : "all_gather";
  if (step.is<step::WaitCollectives>()) return "join";
  if (step.is<step::SendRecv>()) return step.inputs.empty() ? "receive" : "send";
  if (const auto* all_to_all = step.as<step::AllToAll>()) {
    constexpr std::array names{op::Route::name, op::Dispatch::name, op::Retrieve::name};
    return names[static_cast<std::size_t>(all_to_all->phase)];
  }
  if (step.is<step::Store>()) return "store";
  const auto* fused = step.computes<op::Fused>();
  return fused != nullptr ? name_of_program(*fused) : op_name(step.as<step::Compute>()->op);
}

Effort effort_of(const Step& step) {
  if (step.is<step::Compute, step::UserKernel, step::Accumulate>()) return Effort::op;
  return step.is<step::Load, step::Gather, step::Store>() ? Effort::copy : Effort::collective;
}

}  // namespace tutti::detail
