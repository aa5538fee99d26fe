#include "compile/schedule/rounds.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

namespace tutti::detail {
namespace {

// What must run before a node: its inputs and, if it has rows at a place, the op that counts those.
// Nodes must be asked about in order.
class Prerequisites {
 public:
  Exprs operator()(const Expr& value) {
    const Node& node = node_of(value);
    if (const auto* route = node.as<op::Route>()) routes_[route->route] = value;
    Exprs before = node.inputs;
    if (const auto place = place_in(value.dims())) before.push_back(routes_.at(route_of(*place)));
    return before;
  }

 private:
  std::map<Symbol, Expr> routes_;
};

}  // namespace

bool needs_loop(const Expr& value) {
  const auto* collect = node_of(value).as<op::Collective>();
  return collect != nullptr && collect->per == Level::micro_batch;
}

bool ends_round(const Expr& value) {
  const Node& node = node_of(value);
  return node.as<op::Collective>() || (node.as<op::Move>() && node.level != Level::micro_batch);
}

std::vector<Exprs> assign_rounds(const Exprs& order) {
  struct Rounds {
    int own = 0;
    int latest = 0;
  };
  std::unordered_map<const Node*, Rounds> entries;
  const auto of = [&](const Expr& value) -> Rounds& { return entries[&node_of(value)]; };
  Prerequisites prerequisites;
  const auto earliest = [&](const Expr& value) {
    int round = 0;
    for (const Expr& input : prerequisites(value))
      round = std::max(round, of(input).own + ends_round(input));
    return round;
  };

  int last = 0;
  std::set<int, std::greater<>> passes;  // The only rounds in which there is reason for one.
  for (const Expr& value : order) {
    last = std::max(last, (of(value).own = earliest(value)) + ends_round(value));
    if (needs_loop(value)) passes.insert(of(value).own);
  }
  for (const Expr& value : order) of(value).latest = last - ends_round(value);
  for (auto value = order.rbegin(); value != order.rend(); ++value) {
    if (needs_loop(*value)) of(*value).latest = *passes.lower_bound(of(*value).latest);
    for (const Expr& input : node_of(*value).inputs)
      of(input).latest = std::min(of(input).latest, of(*value).latest - ends_round(input));
  }
  std::vector<Exprs> rounds(last + 1);
  for (const Expr& value : order) {
    of(value).own = ends_round(value) ? of(value).latest : earliest(value);
    rounds[of(value).own].push_back(value);
  }
  return rounds;
}

void limit_loops(const Exprs& order) {
  constexpr int most_passes = 4;
  int passes = 0;
  for (const Exprs& round : assign_rounds(order)) {
    const auto combine = std::ranges::find_if(round, needs_loop);
    if (combine == round.end() || ++passes <= most_passes) continue;
    fail(node_of(*combine).origin,
         ": with several slices, each combine that feeds work on the rows costs another ",
         "pass over them, and this would be pass ", passes, " where the limit is ", most_passes,
         "; use one slice, or let each micro-batch keep its own statistics, as nn::Sync::average "
         "and ",
         "--sync average do");
  }
}

// A micro-batch goes up the stages and down again, one stage a turn, as often as it must. Turn n is
// at time 2 n, and its operands arrive just before. The next micro-batch is two turns behind, so
// once the pipeline is full each stage alternates one micro-batch's forward work with another's
// backward work.
std::unordered_map<const Node*, int> assign_times(const Exprs& pass, const PlacedGraph& placement,
                                                  int stages) {
  std::unordered_map<const Node*, int> times;
  Prerequisites prerequisites;
  for (const Expr& value : pass) {
    const Node& node = node_of(value);
    const int stage = placement.site_of(value).stage;
    int turn = node.origin.in_gradient && stage >= 0 && !node.as<op::Move>() ? stages : 0;
    for (const Expr& input : prerequisites(value)) {
      if (const auto found = times.find(&node_of(input)); found != times.end())
        turn = std::max(turn, found->second / 2);
    }
    const auto stage_at = [&](int n) {
      return n / stages % 2 ? stages - 1 - n % stages : n % stages;
    };
    while (stage >= 0 && !node.as<op::Move>() && stage_at(turn) != stage) ++turn;
    times[&node] = 2 * turn;
  }
  for (const Expr& value : pass) {
    const Node& node = node_of(value);
    if (node.as<op::Move>()) times[&node] = std::numeric_limits<int>::max();
    for (const Expr& input : node.inputs) {
      const auto found = times.find(&node_of(input));
      if (found != times.end() && node_of(input).as<op::Move>())
        found->second = std::min(found->second, times[&node] - 1);
    }
  }
  return times;
}

}  // namespace tutti::detail
