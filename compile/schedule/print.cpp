#include "compile/schedule/print.hpp"

#include <algorithm>

#include "compile/graph/node.hpp"
#include "core/table.hpp"

namespace tutti::detail {
namespace {

std::string describe_views(const Schedule& schedule, const std::vector<int>& views) {
  constexpr std::size_t most_shown = 2;
  std::string text;
  for (std::size_t i = 0; i < std::min(views.size(), most_shown); ++i)
    text +=
        cat(i == 0 ? "" : " ", Type{schedule.views[views[i]].dtype, schedule.views[views[i]].dims});
  return views.size() > most_shown ? cat(text, " and ", views.size() - most_shown, " more") : text;
}

}  // namespace

std::string step_name(const Step& step) {
  if (step.is<step::Load>()) return "load";
  if (const auto* kernel = step.as<step::UserKernel>()) return kernel->name;
  if (step.is<step::Scan>()) return op::Scan::name;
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
  return op_name(step.as<step::Compute>()->op);
}

std::string schedule_text(const Schedule& schedule) {
  Table table("rlll");
  for (const Section& section : schedule.sections) {
    if (section.is_loop) table.add({"", "for each slice:"});
    if (section.commits) table.add({"", "in place:"});
    for (int at = section.begin; at < section.end; ++at) {
      const Step& step = schedule.steps[at];
      std::string name = (section.is_loop || section.commits ? "  " : "") + step_name(step);
      if (const auto* peers = step.as<step::SendRecv>())
        name += step.inputs.empty() ? cat(" from ", peers->receive_from[0])
                                    : cat(" to ", peers->send_to[0]);
      table.add({cat(at), name,
                 describe_views(schedule, step.outputs.empty() ? step.inputs : step.outputs),
                 step.label});
    }
  }
  return table.text();
}

}  // namespace tutti::detail
