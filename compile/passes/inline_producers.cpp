// Fusion stores a value that several loops read. This pass tries out the fusion, and weighs for
// each such value the bytes of storing it against those of its sources, from which each reader
// could compute it. It takes the best bargains first. Ops round the same wherever they are fused,
// so no bit changes.
#include <algorithm>
#include <map>
#include <queue>
#include <set>

#include "compile/passes/fusion_groups.hpp"

namespace tutti::detail {
namespace {

using Value = std::pair<NodeId, int>;  // A node, and one of its results.

// What a loop, or any other op, reads.
struct Reader {
  // For each value in memory, how many of its elements are visited. Repeats count.
  std::map<Value, double> visits{};
  std::size_t spare_values = 0, spare_buffers = 0;  // Both are zero unless it is a loop.
  int stored = 0;                                   // Its results.
};

// How a stored value can be computed from others.
struct Recipe {
  std::set<NodeId> ops{};
  std::map<Value, double> visits{};  // As in Reader.
  std::size_t values = 0, buffers = 0;
};

class Inliner {
 public:
  explicit Inliner(const Graph& graph)
      : graph_(graph),
        groups_(graph, Fusing::for_gpus),
        readers_(graph.size()),
        is_inlined_(graph.size()),
        is_copied_(graph.size()) {
    const StridedViews views(graph, true);
    for (NodeId id = 0; id < graph.size(); ++id) {
      const NodeId last = groups_.group_of(id);
      const FusionGroups::Group* group = groups_.group(last);
      if (group == nullptr && !groups_.is_stored(id)) continue;
      Reader& reader = readers_[last];
      reader.stored += groups_.is_stored(id) ? 1 : 0;
      if (group != nullptr) {
        reader.spare_values = work::Elementwise::most_values - group->values;
        reader.spare_buffers = work::Elementwise::most_buffers - group->buffers;
      }
      for (std::size_t i = 0; i < graph[id].inputs.size() && !only_reshapes(graph[id]); ++i) {
        const Expr& input = graph[id].inputs[i];
        const Expr base = group != nullptr ? groups_.operand(id, i).base : views.holder_of(input);
        if (groups_.group_of(graph.id(base)) != last && !node_of(base).as<op::Fill>())
          note_read(last, key_of(base), rough_count(is_free(graph[id]) ? graph.value(id) : input));
      }
    }
  }

  // The bytes that all ops would move, as the graph stands.
  double traffic() const {
    double bytes = 0;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (groups_.is_stored(id)) bytes += rough_bytes(graph_.value(id));
      bytes += bytes_read(id);
    }
    return bytes;
  }

  // Returns whether it has found anything to inline.
  bool choose() {
    std::priority_queue<std::pair<double, NodeId>> queue;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (const double gain = gain_of(id); gain > 0) queue.emplace(gain, id);
    }
    const bool finds_any = !queue.empty();
    for (; !queue.empty(); queue.pop()) {
      const auto [expected, id] = queue.top();
      const double gain = gain_of(id);  // The choices since may have changed it.
      if (gain >= expected) {
        take(id);
      } else if (gain > 0) {
        queue.emplace(gain, id);
      }
    }
    return finds_any;
  }

  Graph rewritten() {
    return rewrite(graph_, [&](NodeId id, Exprs& inputs) -> Exprs {
      const NodeId last = groups_.group_of(id);
      operands_.push_back(inputs);
      for (std::size_t i = 0; groups_.group(last) != nullptr && i < inputs.size(); ++i)
        inputs[i] = copy_for(last, graph_.inputs(id)[i], inputs[i], {});
      return {};
    });
  }

 private:
  static constexpr std::size_t most_ops = 32;

  Value key_of(const Expr& value) const { return {graph_.id(value), index_of(value)}; }
  double count_of(Value value) const {
    return rough_count(graph_[value.first].results[value.second].dims);
  }
  double bytes_of(Value value, double visits) const {
    return std::min(visits, count_of(value)) *
           static_cast<double>(size_of(graph_[value.first].results[value.second].dtype));
  }
  double bytes_read(NodeId reader) const {
    double bytes = 0;
    for (const auto& [value, visits] : readers_[reader].visits) bytes += bytes_of(value, visits);
    return bytes;
  }
  bool is_backward(NodeId id) const { return graph_.attributes(id).is_gradient; }
  bool is_kept(Value value) const {
    const auto found = read_by_.find(value);
    return found != read_by_.end() &&
           std::ranges::any_of(found->second, [&](NodeId reader) { return is_backward(reader); });
  }

  void note_read(NodeId reader, Value value, double visits) {
    double& known = readers_[reader].visits[value];
    known = std::max(known, visits);
    read_by_[value].insert(reader);
  }

  // Walks back to the values that stay in memory. Those that are smaller, such as a norm's
  // statistics, count as such.
  std::optional<Recipe> recipe_for(NodeId root) const {
    Recipe recipe{{root}};
    const double count = rough_count(graph_.value(root));
    for (std::vector<NodeId> pending{root}; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      ++recipe.values;
      for (std::size_t i = 0; i < graph_[id].inputs.size(); ++i) {
        const StridedView view = groups_.operand(id, i);
        const NodeId base = graph_.id(view.base);
        const bool is_computed = (is_inlined_[base] || !groups_.is_stored(base)) &&
                                 graph_[base].as<op::Map>() && 2 * rough_count(view.base) >= count;
        if (is_computed) {
          if (recipe.ops.insert(base).second) pending.push_back(base);
          continue;
        }
        recipe.values += view.widens ? 2 : 1;
        if (graph_[base].as<op::Fill>()) continue;
        ++recipe.buffers;
        recipe.visits[key_of(view.base)] = count;
      }
      if (recipe.ops.size() > most_ops) return std::nullopt;
    }
    return recipe;
  }

  // The bytes that inlining this node saves. Zero if it cannot be done.
  double gain_of(NodeId id) const {
    const Node& node = graph_[id];
    const auto readers = read_by_.find({id, 0});
    if (!node.as<op::Map>() || is_free(node) || node.level != Level::micro_batch ||
        readers == read_by_.end() || is_output(id))
      return 0;
    const auto recipe = recipe_for(id);
    if (!recipe) return 0;
    const double count = count_of({id, 0});
    const double bytes = rough_bytes(graph_.value(id));
    const NodeId own = groups_.group_of(id);
    double gain = bytes + (readers_[own].stored == 1 ? bytes_read(own) : 0);
    for (const NodeId last : readers->second) {
      const Reader& reader = readers_[last];
      const double visits = reader.visits.at({id, 0});
      if (visits > 2 * count || graph_[last].level != node.level ||
          graph_.attributes(last).stage != graph_.attributes(id).stage ||
          reader.spare_values < recipe->values + 4 || reader.spare_buffers < recipe->buffers + 2)
        return 0;
      gain += bytes_of({id, 0}, visits);
      for (const auto& [source, each] : recipe->visits)
        gain -= reader.visits.contains(source)
                    ? 0
                    : bytes_of(source, each * std::min(visits / count, 1.0));
    }
    double newly_kept = 0;
    for (const auto& [source, each] : recipe->visits) {
      if (graph_[source.first].level == node.level && !is_kept(source))
        newly_kept += bytes_of(source, each);
    }
    const bool takes_memory = !is_backward(id) && is_kept({id, 0}) && newly_kept > 1.125 * bytes;
    return takes_memory || gain < bytes / 8 ? 0 : gain;
  }

  bool is_output(NodeId id) const {
    return graph_.is_output(id) || std::ranges::any_of(graph_.users(id), [&](NodeId user) {
             return only_reshapes(graph_[user]) && is_output(user);
           });
  }

  void take(NodeId id) {
    const Recipe recipe = recipe_for(id).value();
    const std::set<NodeId> readers = std::move(read_by_.extract({id, 0}).mapped());
    for (const NodeId last : readers) {
      Reader& reader = readers_[last];
      const double share = reader.visits.extract({id, 0}).mapped() / count_of({id, 0});
      for (const auto& [source, each] : recipe.visits) note_read(last, source, each * share);
      reader.spare_values -= recipe.values;
      reader.spare_buffers -= recipe.buffers;
    }
    for (const NodeId op : recipe.ops) is_copied_[op] = true;
    is_inlined_[id] = true;
    const NodeId own = groups_.group_of(id);
    if (--readers_[own].stored > 0) return;
    for (const auto& [value, visits] : std::exchange(readers_[own].visits, {}))
      read_by_[value].erase(own);
  }

  bool needs_copy(NodeId id, NodeId reader) const {
    id = graph_.id(behind_views(graph_.value(id)));
    return is_copied_[id] && groups_.group_of(id) != reader;
  }

  // What the loop `reader` uses for node `id`, which has become `value`. It is seen through
  // `views`, last first. Those go to the sources, since a loop cannot index what it computes.
  Expr copy_for(NodeId reader, NodeId id, const Expr& value, std::vector<NodeId> views) {
    if (!needs_copy(id, reader)) {
      Expr seen = value;
      for (auto view = views.rbegin(); view != views.rend(); ++view)
        seen = make(graph_[*view].op, {seen});
      return seen;
    }
    Expr& copy = copies_[{reader, id, views}];
    if (!is_empty(copy)) return copy;
    const Node& node = graph_[id];
    Exprs inputs = operands_[id];
    if (!node.as<op::Map>() && !(only_reshapes(node) && views.empty())) {
      views.push_back(id);
      return copy = copy_for(reader, graph_.inputs(id)[0], inputs[0], std::move(views));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = copy_for(reader, graph_.inputs(id)[i], inputs[i], views);
    const auto location = LocationScope::overriding(node.origin);
    return copy = make(node.op, std::move(inputs));
  }

  const Graph& graph_;
  FusionGroups groups_;
  std::vector<Reader> readers_;  // By the last node of a group.
  std::map<Value, std::set<NodeId>> read_by_;
  std::vector<bool> is_inlined_;  // By node: it was stored, and no longer is.
  std::vector<bool> is_copied_;   // By node: it is in the recipe of such a node.
  std::vector<Exprs> operands_;   // By node: in the new graph, before any is replaced by a copy.
  std::map<std::tuple<NodeId, NodeId, std::vector<NodeId>>, Expr> copies_;
};

}  // namespace

// The copies change the groups, so the choice is made again, for as long as it proves a gain.
Graph inline_producers(Graph graph) {
  constexpr int most_rounds = 3;
  for (int round = 0; round < most_rounds; ++round) {
    Inliner inliner(graph);
    const double before = inliner.traffic();
    if (!inliner.choose()) break;
    Graph next = inliner.rewritten();
    if (Inliner(next).traffic() >= before) break;
    graph = std::move(next);
  }
  return graph;
}

}  // namespace tutti::detail
