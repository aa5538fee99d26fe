// Fusion puts chains of elementwise ops into groups, each of which becomes one loop over memory.
//
// A group runs where its last op stood, and is known by that op's NodeId. The graph is walked
// backward, and each op joins the group of its earliest user. All its other users then come after
// that group, so no cycle can arise. The last op of a group may be a sum.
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

// Fills and views cost nothing inside a loop, so each user gets its own copy of them.
bool is_free(const Node& node) {
  return node.as<op::Fill>() || node.as<op::Broadcast>() || node.as<op::Transpose>() ||
         node.as<op::Slice>();
}

constexpr NodeId no_group = std::numeric_limits<NodeId>::max();

// What fusion knows of one node.
struct Member {
  NodeId group = no_group;
  NodeId earliest_user = no_group;  // The first group that reads it.
  std::size_t reads = 0;            // How often that group does.
  bool stored = false;              // It must be in memory, for another group or as an output.
  bool is_update = false;           // It is a variable's next value.
  int collectives_before = 0;       // The most on any path to it.
  // The rest describes the group that this node ends. The two counts are upper bounds.
  std::vector<NodeId> members;  // Last first.
  std::size_t values = 1;
  std::size_t buffers = 1;
};

class Fusion {
 public:
  Fusion(const Graph& graph, bool merge)
      : graph_(graph), members_(graph.size()), merge_(merge), results_(graph.size()) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      int& before = members_[id].collectives_before;
      for (const NodeId input : graph_.inputs(id))
        before = std::max(before, members_[input].collectives_before);
      if (graph_[id].as<op::Collective>()) ++before;
      members_[id].stored = graph_.is_output(id);
    }
    for (const GraphOutput& output : graph_.outputs())
      members_[graph_.id(output.value)].is_update |= !output.is_result();
    for (NodeId id = graph_.size() - 1; id >= 0; --id) assign(id);

    Graph fused;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (members_[id].group != id || !members_[id].stored) continue;
      const Node& node = graph_[id];
      const auto location = LocationScope::overriding(node.origin);
      if (needs_fusing(node) || members_[id].members.size() > 1) {
        build_group(id);
      } else {
        Exprs inputs =
            map_to_vector(node.inputs, [&](const Expr& input) { return translate(input); });
        results_[id] = rebuild(graph_.value(id), inputs);
      }
      fused.add(results_[id], graph_.attributes(id));
    }
    fused.set_outputs(graph_, [&](const GraphOutput& output) { return translate(output.value); });
    return fused;
  }

 private:
  const Expr& translate(const Expr& old) const { return results_[graph_.id(old)][index_of(old)]; }

  // Whether `group` reads this op, or one of the last few elementwise ops that lead to it.
  bool shares_work(NodeId id, NodeId group, int depth = 4) const {
    if (depth == 0 || !graph_[id].as<op::Map>()) return false;
    return members_[id].earliest_user == group ||
           std::ranges::any_of(graph_.inputs(id),
                               [&](NodeId input) { return shares_work(input, group, depth - 1); });
  }

  // An output that nothing reads, such as an optimizer's state, has no user's group to join. It
  // joins the next group instead, if the two have work in common.
  NodeId group_to_join(NodeId id) const {
    const NodeId user = members_[id].earliest_user;
    const bool joins_next = user == no_group && next_group_ != no_group &&
                            graph_[next_group_].as<op::Map>() && shares_work(id, next_group_);
    if (joins_next || user != no_group || !members_[id].is_update)
      return joins_next ? next_group_ : user;
    return update_sharing_operand(id, graph_[id].results[0]);
  }

  // An update that reads another's variable, as an average of the weights does, joins that one's
  // group. Only in one loop can both overwrite their variables.
  NodeId update_sharing_operand(NodeId id, const ValueType& type, int depth = 4) const {
    const Node& node = graph_[id];
    if (node.as<op::Variable>() || node.as<op::Shard>()) {
      const NodeId group = members_[id].earliest_user;
      const bool fits = group != no_group && members_[group].is_update && graph_.uses(group) == 1 &&
                        graph_[group].results[0].dims == type.dims &&
                        graph_[group].results[0].sharded == type.sharded;
      return fits ? group : no_group;
    }
    NodeId group = no_group;
    for (const NodeId input :
         depth > 0 && node.as<op::Map>() ? graph_.inputs(id) : std::span<const NodeId>())
      group = std::min(group, update_sharing_operand(input, type, depth - 1));
    return group;
  }

  bool can_join(NodeId id, NodeId end) const {
    const Node& node = graph_[id];
    if (!merge_ || !node.as<op::Map>() || end == no_group) return false;
    const Node& last = graph_[end];
    const Member& self = members_[id];
    const Member& group = members_[end];
    const bool same_stage = graph_.attributes(end).stage == graph_.attributes(id).stage;
    // The op's other users must not come to wait for a collective that only this group needs.
    const bool are_updates =
        self.is_update && group.is_update && graph_.uses(id) == 1 && graph_.uses(end) == 1;
    const bool delays_others =
        self.stored && !are_updates && group.collectives_before != self.collectives_before;
    return (last.as<op::Map>() || is_fusable_sum(last)) && last.level == node.level &&
           (node.level != Level::micro_batch || same_stage) && !delays_others &&
           group.values + node.inputs.size() + 1 <= work::Elementwise::most_values &&
           group.buffers + node.inputs.size() + 1 <= work::Elementwise::most_buffers;
  }

  // Chooses the node's group. Its users have theirs already.
  void assign(NodeId id) {
    const Node& node = graph_[id];
    Member& self = members_[id];
    const NodeId wanted = group_to_join(id);
    self.group = can_join(id, wanted) ? wanted : id;
    if (node.as<op::Map>()) next_group_ = self.group;
    if (self.group == id && !is_free(node)) self.stored = true;
    Member& group = members_[self.group];
    group.members.push_back(id);
    group.values += node.inputs.size();
    if (self.group != id) {  // The group had counted each read of it as a load.
      group.values = group.values + 1 - self.reads;
      group.buffers = group.buffers + (self.stored ? 1 : 0) - self.reads;
    }
    for (const NodeId input : graph_.inputs(id)) {
      Member& used = members_[input];
      if (!graph_[input].as<op::Fill>()) ++group.buffers;
      if (is_free(graph_[input])) {
        used.stored = used.stored || !merge_ || !node.as<op::Map>();
      } else if (used.earliest_user != no_group && used.earliest_user != self.group) {
        used.stored = true;
      }
      if (self.group < used.earliest_user) used.reads = 0;
      if (self.group <= used.earliest_user) ++used.reads;
      used.earliest_user = std::min(used.earliest_user, self.group);
    }
  }

  // Makes the op::Fused for a group, and sets the results of its stored members.
  void build_group(NodeId last) {
    const Node& end = graph_[last];
    const auto* sum = end.as<op::Reduction>();
    const ValueType& looped = type_of(sum != nullptr ? end.inputs[0] : graph_.value(last));
    Fused fused{looped.dims, end.level, {}, {}, 0, looped.sharded};
    if (sum != nullptr) fused.summed_axes = static_cast<int>(sum->axes.size());
    Exprs inputs;
    std::map<std::pair<const Node*, int>, int> known;  // From an old value to its Fused::Value.
    const auto append = [&](const Expr& value, auto source) {
      fused.values.push_back({value.dtype(), std::move(source)});
      return known[{&node_of(value), index_of(value)}] = static_cast<int>(fused.values.size()) - 1;
    };
    const auto load = [&](const Expr& value, const Expr& from, Fused::View view) {
      const Expr& input = translate(from);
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
      if (const auto found = known.find({&node_of(value), index_of(value)}); found != known.end())
        return found->second;
      return merge_ && is_free(node_of(value)) ? inline_free(value) : load(value, value, {});
    };

    std::vector<NodeId> stored;
    const std::vector<NodeId>& members = members_[last].members;
    for (auto id = members.rbegin(); id != members.rend(); ++id) {
      const Node& node = graph_[*id];
      int value = 0;
      if (const auto* map = node.as<op::Map>()) {
        Fused::Apply apply{map->fn, {}};
        std::ranges::transform(node.inputs, apply.arguments.begin(), argument);
        value = append(graph_.value(*id), apply);
      } else {
        value =
            node.as<op::Reduction>() ? argument(node.inputs[0]) : inline_free(graph_.value(*id));
      }
      if (!members_[*id].stored) continue;
      fused.outputs.push_back(value);
      stored.push_back(*id);
    }
    const Exprs results = make_all(std::move(fused), std::move(inputs));
    for (std::size_t i = 0; i < stored.size(); ++i) results_[stored[i]] = {results[i]};
  }

  const Graph& graph_;
  std::vector<Member> members_;  // By node.
  bool merge_;
  NodeId next_group_ = no_group;  // That of the first elementwise op after the one being assigned.
  std::vector<Exprs> results_;    // By node: its values in the new graph, if it is stored.
};

}  // namespace

bool needs_fusing(const Node& node) { return node.as<op::Map>() || is_free(node); }

// A step is known to be at an expert by its result's rows, so a sum over those stays apart.
bool is_fusable_sum(const Node& node) {
  const auto* sum = node.as<op::Reduction>();
  return sum != nullptr && sum->reduce_op == ReduceOp::sum && sum->axes.front() == 0 &&
         node.inputs[0].dtype() == DType::f32 && !is_at_expert(node.inputs[0]);
}

Graph fuse(const Graph& graph, bool merge) { return Fusion(graph, merge).run(); }

}  // namespace tutti::detail
