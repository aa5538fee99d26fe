#include "worker/step_view.hpp"

#include <algorithm>

#include "compile/graph/node.hpp"

namespace tutti::detail {
namespace {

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
  switch (step.kind) {
    case Step::Kind::load: return "load";
    case Step::Kind::reduce_op: return "accumulate";
    case Step::Kind::place: return "gather";
    case Step::Kind::exchange:
      return reduces(step.collects[0].reduce) ? "all_reduce" : "all_gather";
    case Step::Kind::join: return "join";
    case Step::Kind::transfer: return step.inputs.empty() ? "receive" : "send";
    case Step::Kind::store: return "store";
    default: break;
  }
  const auto* fused = std::get_if<op::Fused>(&step.op);
  return fused != nullptr ? name_of_program(*fused) : op_name(step.op);
}

Effort effort_of(const Step& step) {
  switch (step.kind) {
    case Step::Kind::compute:
    case Step::Kind::kernel:
    case Step::Kind::reduce_op: return Effort::op;
    case Step::Kind::load:
    case Step::Kind::place:
    case Step::Kind::store: return Effort::copy;
    default: return Effort::collective;
  }
}

}  // namespace tutti::detail
