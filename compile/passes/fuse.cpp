// Gathers chains of elementwise ops into programs that make one pass over memory.
//
// A group runs where its last op stood. An op joins the group of its earliest user, so all its
// other users come after the group, and no cycle can arise. The last op may be a sum.
#include <algorithm>
#include <limits>
#include <map>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

using Fused = op::Fused;

std::optional<Fused::View> view_of(const Node& node) {
  if (const auto* op = node.as<op::Broadcast>()) return *op;
  if (const auto* op = node.as<op::Transpose>()) return *op;
  if (const auto* op = node.as<op::Slice>()) return *op;
  return std::nullopt;
}

// Fills and views cost nothing inside a program, so each user gets its own.
bool is_free(const Node& node) { return node.as<op::Fill>() || view_of(node); }

struct Member {
  static constexpr int nobody = std::numeric_limits<int>::max();

  int group = nobody;          // The position of its group's last op.
  int earliest_user = nobody;  // The same for the first group that reads it.
  std::size_t reads = 0;       // By that group.
  bool stored = false;         // Needed in memory: by another group, or as a root.
  int combines_before = 0;
  // Of the group that this op ends. The counts are upper bounds.
  std::vector<int> members;  // Last first.
  std::size_t values = 1;
  std::size_t buffers = 1;
};

class Fusion {
 public:
  Fusion(const Graph& graph, bool merge)
      : order_(in_order(graph)), members_(order_.size()), merge_(merge) {
    for (int at = 0; at < std::ssize(order_); ++at) {
      const Node& node = node_of(order_[at]);
      positions_[&node] = at;
      int& before = members_[at].combines_before;
      for (const Expr& input : node.inputs)
        before = std::max(before, member(input).combines_before);
      if (node.as<op::Collective>()) ++before;
    }
    for (const Expr& root : graph) member(root).stored = true;
    for (int at = static_cast<int>(order_.size()) - 1; at >= 0; --at) assign(at);
  }

  Graph build(const Graph& graph) {
    results_.resize(order_.size());
    for (int at = 0; at < std::ssize(order_); ++at) {
      const Node& node = node_of(order_[at]);
      const LocationScope location(node.origin);
      if (!node.as<op::Map>() && !is_free(node) && members_[at].members.size() == 1) {
        results_[at] = rebuild(order_[at], translate(node.inputs));
      } else if (members_[at].group == at && members_[at].stored) {
        build_group(at);
      }
    }
    return translate(graph);
  }

 private:
  int position(const Expr& value) const { return positions_.at(&node_of(value)); }
  Member& member(const Expr& value) { return members_[position(value)]; }

  Exprs translate(const Exprs& values) const {
    Exprs result;
    for (const Expr& value : values) result.push_back(results_[position(value)][index_of(value)]);
    return result;
  }

  // Whether `group` reads one of the last few steps that lead to `value`.
  bool feeds(const Expr& value, int group, int steps = 4) const {
    if (steps == 0 || !node_of(value).as<op::Map>()) return false;
    return members_[position(value)].earliest_user == group ||
           std::ranges::any_of(node_of(value).inputs,
                               [&](const Expr& input) { return feeds(input, group, steps - 1); });
  }

  // A root that nothing reads, such as an optimizer's state, can wait for the next group.
  int group_to_join(int at) const {
    const int user = members_[at].earliest_user;
    const bool waits = user == Member::nobody && next_group_ != Member::nobody &&
                       node_of(order_[next_group_]).as<op::Map>() && feeds(order_[at], next_group_);
    return waits ? next_group_ : user;
  }

  bool can_join(int at, int end) const {
    const Node& node = node_of(order_[at]);
    const Member& self = members_[at];
    if (!merge_ || !node.as<op::Map>() || end == Member::nobody) return false;
    const Node& last = node_of(order_[end]);
    const Member& group = members_[end];
    // Other users must not come to wait for a combine that only this group needs.
    return (last.as<op::Map>() || is_fusable_sum(last)) && last.level == node.level &&
           (node.level != Level::micro_batch || last.origin.stage == node.origin.stage) &&
           (!self.stored || group.combines_before == self.combines_before) &&
           group.values + node.inputs.size() + 1 <= work::Elementwise::most_values &&
           group.buffers + node.inputs.size() + 1 <= work::Elementwise::most_buffers;
  }

  void assign(int at) {
    const Node& node = node_of(order_[at]);
    Member& self = members_[at];
    const int wanted = group_to_join(at);
    self.group = can_join(at, wanted) ? wanted : at;
    if (node.as<op::Map>()) next_group_ = self.group;
    if (self.group == at && !is_free(node)) self.stored = true;
    Member& group = members_[self.group];
    group.members.push_back(at);
    group.values += node.inputs.size();
    if (self.group != at) {  // Each read of it was counted as a load.
      group.values = group.values + 1 - self.reads;
      group.buffers = group.buffers + (self.stored ? 1 : 0) - self.reads;
    }
    for (const Expr& input : node.inputs) {
      Member& used = member(input);
      const Node& source = node_of(input);
      if (!source.as<op::Fill>()) ++group.buffers;
      if (is_free(source)) {
        used.stored = used.stored || !merge_ || !node.as<op::Map>();
      } else if (used.earliest_user != Member::nobody && used.earliest_user != self.group) {
        used.stored = true;
      }
      if (self.group < used.earliest_user) used.reads = 0;
      if (self.group <= used.earliest_user) ++used.reads;
      used.earliest_user = std::min(used.earliest_user, self.group);
    }
  }

  void build_group(int last) {
    const Node& end = node_of(order_[last]);
    const auto* sum = end.as<op::Reduction>();
    Fused fused{(sum != nullptr ? end.inputs[0] : order_[last]).dims(), end.level, {}, {}};
    if (sum != nullptr) fused.summed_axes = static_cast<int>(sum->axes.size());
    Exprs inputs;
    std::map<std::pair<int, int>, int> known;  // From a position and result to the program's value.
    const auto append = [&](const Expr& value, auto source) {
      fused.values.push_back({value.dtype(), std::move(source)});
      return known[{position(value), index_of(value)}] = static_cast<int>(fused.values.size()) - 1;
    };
    const auto load = [&](const Expr& value, const Expr& from, Fused::View view) {
      const Expr input = translate({from})[0];
      const auto is_input = [&](const Expr& other) { return same_value(other, input); };
      const auto index = static_cast<int>(std::ranges::find_if(inputs, is_input) - inputs.begin());
      if (index == std::ssize(inputs)) inputs.push_back(input);
      return append(value, Fused::Load{index, std::move(view)});
    };
    const auto inline_free = [&](const Expr& value) {
      const Node& node = node_of(value);
      if (const auto* fill = node.as<op::Fill>()) return append(value, fill->value);
      return load(value, node.inputs[0], *view_of(node));
    };
    const auto argument = [&](const Expr& value) {
      if (const auto found = known.find({position(value), index_of(value)}); found != known.end())
        return found->second;
      return merge_ && is_free(node_of(value)) ? inline_free(value) : load(value, value, {});
    };

    std::vector<int> stored;
    const std::vector<int>& members = members_[last].members;
    for (auto at = members.rbegin(); at != members.rend(); ++at) {
      const Node& node = node_of(order_[*at]);
      int value = 0;
      if (const auto* map = node.as<op::Map>()) {
        Fused::Apply apply{map->fn, {}};
        std::ranges::transform(node.inputs, apply.arguments.begin(), argument);
        value = append(order_[*at], apply);
      } else {
        value = node.as<op::Reduction>() ? argument(node.inputs[0]) : inline_free(order_[*at]);
      }
      if (!members_[*at].stored) continue;
      fused.outputs.push_back(value);
      stored.push_back(*at);
    }
    const Exprs results = make_all(std::move(fused), std::move(inputs));
    for (std::size_t i = 0; i < stored.size(); ++i) results_[stored[i]] = {results[i]};
  }

  Exprs order_;
  std::vector<Member> members_;
  bool merge_;
  int next_group_ = Member::nobody;  // That of the elementwise op after the one being assigned.
  std::unordered_map<const Node*, int> positions_;
  std::vector<Exprs> results_;
};

}  // namespace

// The rows at a place must show in a result.
bool is_fusable_sum(const Node& node) {
  const auto* sum = node.as<op::Reduction>();
  return sum != nullptr && sum->reduce_op == ReduceOp::sum && sum->axes.front() == 0 &&
         node.inputs[0].dtype() == DType::f32 && !is_routed(node.inputs[0]);
}

Graph fuse(const Graph& graph, bool merge) {
  const Graph ready = merge ? recompute_cheap_steps(graph) : graph;
  return Fusion(ready, merge).build(ready);
}

}  // namespace tutti::detail
