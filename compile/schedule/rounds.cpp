#include "compile/schedule/rounds.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

namespace tutti::detail {
namespace {

// What must run before a node: its inputs and, if it has an expert's rows, the op::Route that
// counts those. Nodes must be asked about in order.
class Prerequisites {
 public:
  Nodes operator()(const Graph& graph, NodeId id) {
    if (const auto* route = graph[id].as<op::Route>()) routes_[route->route] = id;
    Nodes before(graph.inputs(id).begin(), graph.inputs(id).end());
    // The body of a scan has no Route: its rows were counted outside.
    if (const auto route = routes_.find(graph[id].results[0].expert.route); route != routes_.end())
      before.push_back(route->second);
    return before;
  }

 private:
  std::map<Symbol, NodeId> routes_;
};

// Whether an op reads the value, other than the views that put a gathered output back in order.
bool is_computed_with(const Graph& graph, NodeId id, int views = 3) {
  return std::ranges::any_of(graph.users(id), [&](NodeId user) {
    const bool is_view = is_alias(graph[user]) || graph[user].as<op::Transpose>();
    return !is_view || views == 0 || is_computed_with(graph, user, views - 1);
  });
}

// By node: whether it is elementwise work on rows, in a backward pass, that needs no gradient yet.
std::vector<bool> find_recomputed(const Graph& graph) {
  std::vector<bool> found(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* fused = graph[id].as<op::Fused>();
    found[id] = graph.attributes(id).is_gradient && graph[id].level == Level::micro_batch &&
                (fused != nullptr ? fused->form == op::Fused::Form::plain : is_alias(graph[id])) &&
                std::ranges::all_of(graph.inputs(id), [&](NodeId input) {
                  return found[input] || !graph.attributes(input).is_gradient;
                });
  }
  return found;
}

}  // namespace

bool needs_loop(const Node& node) {
  const auto* collective = node.as<op::Collective>();
  return collective != nullptr && collective->per == Level::micro_batch;
}

bool ends_round(const Node& node) {
  return node.as<op::Collective>() || (node.as<op::Transfer>() && node.level != Level::micro_batch);
}

std::vector<Nodes> assign_rounds(const Graph& graph) {
  std::vector<int> round_of(graph.size());
  Prerequisites prerequisites;
  const auto earliest = [&](NodeId id) {
    int round = 0;
    for (const NodeId input : prerequisites(graph, id))
      round = std::max(round, round_of[input] + ends_round(graph[input]));
    return round;
  };

  // First as early as possible, which gives the number of rounds, and those that must have a loop.
  int last = 0;
  std::set<int, std::greater<>> loops;
  for (NodeId id = 0; id < graph.size(); ++id) {
    last = std::max(last, (round_of[id] = earliest(id)) + ends_round(graph[id]));
    if (needs_loop(graph[id])) loops.insert(round_of[id]);
  }
  // Then as late as possible, without giving any other round a loop.
  std::vector<int> latest(graph.size(), last);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    for (const NodeId user : graph.users(id)) latest[id] = std::min(latest[id], latest[user]);
    latest[id] -= ends_round(graph[id]);
    if (needs_loop(graph[id])) latest[id] = *loops.lower_bound(latest[id]);
  }
  // Communication takes its latest round, and everything else follows as soon as it can.
  for (NodeId id = 0; id < graph.size(); ++id)
    round_of[id] = ends_round(graph[id]) ? latest[id] : earliest(id);
  // The exception is what a backward pass makes of forward values alone. It waits for its first
  // use.
  const std::vector<bool> waits = find_recomputed(graph);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (!waits[id]) continue;
    round_of[id] = last;
    for (const NodeId user : graph.users(id)) round_of[id] = std::min(round_of[id], round_of[user]);
  }
  std::vector<Nodes> rounds(last + 1);
  for (NodeId id = 0; id < graph.size(); ++id) rounds[round_of[id]].push_back(id);
  return rounds;
}

void limit_loops(const Graph& graph) {
  // Batch norm has a cheaper form. A layer that gathers rows, or takes their softmax, has none, so
  // such a graph is allowed more passes.
  bool gathers = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* collective = graph[id].as<op::Collective>();
    const bool mixes =
        collective != nullptr && (collective->by_rows || collective->reduce == Reduce::max);
    gathers = gathers || (mixes && is_computed_with(graph, id));
  }
  const int most_loops = gathers ? 32 : 4;
  int loops = 0;
  for (const Nodes& round : assign_rounds(graph)) {
    const auto first =
        std::ranges::find_if(round, [&](NodeId id) { return needs_loop(graph[id]); });
    if (first == round.end() || ++loops <= most_loops) continue;
    fail(graph[*first].origin,
         ": with several slices, each combine that feeds work on the rows costs another ",
         "pass over them, and this would be pass ", loops, " where the limit is ", most_loops,
         "; use one slice, or let each micro-batch keep its own statistics, as nn::Sync::average ",
         "and --sync average do");
  }
}

// A micro-batch visits one stage a turn: up the stages, down again, and so on as often as it must.
// With 3 stages, turns 0 to 5 are on stages 0, 1, 2, 2, 1, 0, and the backward pass starts at turn
// 3. Turn n has the time 2 n, and its operands are transferred at 2 n - 1. Micro-batches follow
// each other by Step::period, which is two turns. A stage's forward and backward turns are an odd
// number apart, so once the pipeline is full it does one forward and one backward in turn: that is
// 1F1B.
std::vector<int> assign_times(const Graph& graph, const Nodes& body, int stages) {
  const auto stage_at = [&](int turn) {
    return turn / stages % 2 ? stages - 1 - turn % stages : turn % stages;
  };
  std::vector<int> times(graph.size(), -1);
  Prerequisites prerequisites;
  for (const NodeId id : body) {
    const int stage = graph[id].as<op::Transfer>() ? -1 : graph.attributes(id).placement.stage;
    int turn = graph.attributes(id).is_gradient && stage >= 0 ? stages : 0;
    for (const NodeId input : prerequisites(graph, id)) turn = std::max(turn, times[input] / 2);
    while (stage >= 0 && stage_at(turn) != stage) ++turn;
    times[id] = 2 * turn;
  }
  for (const NodeId id : body) {
    if (graph[id].as<op::Transfer>()) times[id] = std::numeric_limits<int>::max();
    for (const NodeId input : graph.inputs(id)) {
      if (times[input] >= 0 && graph[input].as<op::Transfer>())
        times[input] = std::min(times[input], times[id] - 1);
    }
  }
  return times;
}

}  // namespace tutti::detail
