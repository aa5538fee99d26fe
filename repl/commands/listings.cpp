// `graph` and `plan`: a function as it was written, and as it runs.
#include "compile/graph/print.hpp"
#include "core/table.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "repl/commands/specs.hpp"
#include "worker/step_view.hpp"

namespace tutti::detail::prompt {
namespace {

std::string describe_slots(const Schedule& schedule, const std::vector<int>& slots) {
  constexpr std::size_t most_shown = 2;
  std::string text;
  for (std::size_t i = 0; i < std::min(slots.size(), most_shown); ++i)
    text +=
        cat(i == 0 ? "" : " ", Type{schedule.views[slots[i]].dtype, schedule.views[slots[i]].dims});
  return slots.size() > most_shown ? cat(text, " and ", slots.size() - most_shown, " more") : text;
}

std::string describe_schedule(const Schedule& schedule) {
  Table table("rlll");
  for (const Section& section : schedule.sections) {
    if (section.is_loop) table.add({"", "for each slice:"});
    for (int at = section.begin; at < section.end; ++at) {
      const Step& step = schedule.steps[at];
      std::string name = (section.is_loop ? "  " : "") + name_of(step);
      if (const auto* peers = step.as<step::SendRecv>())
        name += step.inputs.empty() ? cat(" from ", peers->receive_from[0])
                                    : cat(" to ", peers->send_to[0]);
      table.add({cat(at), name,
                 describe_slots(schedule, step.outputs.empty() ? step.inputs : step.outputs),
                 step.label});
    }
  }
  return table.text();
}

}  // namespace

void show_graph(Session& session, const Line& line) {
  name_in(line.items[0]);
  const FunctionSpec spec = without_givens(callable_of(session.function(line.items[0])).spec());
  const GraphText graph = graph_text(roots_of(spec));
  Table table("ll");
  for (const auto& [text, origin] : graph.lines) table.add({text, place_of(origin)});
  auto root = graph.roots.begin();
  for (const Output& output : spec.outputs)
    table.add({cat("output ", *root++, output.reduce ? cat(" by ", *output.reduce) : "")});
  for (const Update& update : spec.updates)
    table.add({cat(update.scope == Scope::worker ? "local " : "", update.variable.name(),
                   " := ", *root++)});
  if (root != graph.roots.end()) table.add({"update only if " + *root});
  std::cout << table.text();
}

void show_plan(Session& session, const Line& line) {
  name_in(line.items[0]);
  const Function function = session.function(line.items[0]);
  const std::int64_t slices =
      line.items.size() > 1 ? Evaluator(session).integer(setting_in(line.items[1], "slices")) : 1;
  if (slices < 1) fail("`slices` must be at least 1, not ", slices);
  const std::vector<Schedule> schedules = callable_of(function).schedules(slices > 1);
  std::vector<std::pair<std::string, std::vector<int>>> plans;  // With the ranks that have each.
  for (int rank = 0; rank < session.team.size(); ++rank) {
    if (rank > 0 && schedules.size() == 1) {
      plans[0].second.push_back(rank);
      continue;
    }
    std::string text = describe_schedule(schedules[rank]);
    const auto same =
        std::ranges::find_if(plans, [&](const auto& plan) { return plan.first == text; });
    (same != plans.end() ? *same : plans.emplace_back(std::move(text), std::vector<int>()))
        .second.push_back(rank);
  }
  for (const auto& [text, ranks] : plans) std::cout << ranks_text(ranks) << ":\n" << text;
}

}  // namespace tutti::detail::prompt
