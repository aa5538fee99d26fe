// `graph` and `plan`: a function as it was written, and as it runs.
#include "compile/graph/print.hpp"
#include "compile/schedule/print.hpp"
#include "core/table.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "repl/commands/specs.hpp"

namespace tutti::detail::prompt {

void show_graph(Session& session, const Line& line) {
  name_in(line.items[0]);
  const FunctionSpec spec = without_givens(callable_of(session.function(line.items[0])).spec());
  const GraphText graph = graph_text(Graph(roots_of(spec)));
  Table table("ll");
  for (const auto& [text, origin] : graph.lines) table.add({text, file_and_line(origin)});
  auto root = graph.outputs.begin();
  for (const Output& output : spec.outputs)
    table.add({cat("output ", *root++, output.reduce ? cat(" by ", *output.reduce) : "")});
  for (const Update& update : spec.updates)
    table.add({cat(update.scope == Scope::worker ? "local " : "", update.variable.name(),
                   " := ", *root++)});
  if (root != graph.outputs.end()) table.add({"update only if " + *root});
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
    std::string text = schedule_text(schedules[rank]);
    const auto same =
        std::ranges::find_if(plans, [&](const auto& plan) { return plan.first == text; });
    (same != plans.end() ? *same : plans.emplace_back(std::move(text), std::vector<int>()))
        .second.push_back(rank);
  }
  for (const auto& [text, ranks] : plans) std::cout << ranks_text(ranks) << ":\n" << text;
}

}  // namespace tutti::detail::prompt
