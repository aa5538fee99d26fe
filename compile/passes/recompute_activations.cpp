// A value that the backward pass reads stays in memory from the forward pass until then. If a few
// elementwise ops can make it from values that stay anyway, it need not. Ops round the same
// wherever they are fused, so no bit changes.
#include <algorithm>
#include <set>

#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_steps = 48;  // Nodes that are visited to make one value again.
constexpr int most_large_operands = 2;  // Each is one more trip through memory.

bool is_view(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Identity>() || is_free(node);
}

// Whether the op reads its operands from memory, whatever fusion does.
bool is_barrier(const Node& node) {
  return !is_view(node) && !node.as<op::Map>() && !is_fusable_reduction(node);
}

// By node: whether the forward pass stores it. A barrier reads it then, or lies between its users.
std::vector<bool> find_stored(const Graph& graph) {
  std::vector<int> barriers(graph.size());  // The most on any path to the node.
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const NodeId input : graph.inputs(id))
      barriers[id] = std::max(barriers[id], barriers[input]);
    if (is_barrier(graph[id]) && !graph[id].as<op::Collective>() && !graph.inputs(id).empty())
      ++barriers[id];
  }
  std::vector<bool> stored(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    std::optional<int> first;
    for (const NodeId user : graph.users(id)) {
      if (graph.attributes(user).is_gradient) continue;
      if (!first) first = barriers[user];
      stored[id] = stored[id] || is_barrier(graph[user]) || barriers[user] != *first ||
                   (is_view(graph[user]) && stored[user]);
    }
  }
  return stored;
}

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : graph_(graph),
        is_stored_(find_stored(graph)),
        is_kept_(graph.size()),
        is_redone_(graph.size()),
        copies_(graph.size()) {
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      is_kept_[id] = std::ranges::any_of(graph.users(id), [&](NodeId user) {
        return graph.attributes(user).is_gradient || (is_view(graph[user]) && is_kept_[user]);
      });
    }
    // Of a chain of such values, the first is kept.
    const std::vector<bool> is_read_later = is_kept_;
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!is_read_later[id] || !can_redo(id)) continue;
      is_kept_[id] = false;
      // A view of a value that is kept costs nothing.
      const auto inputs = graph.inputs(id);
      if (!is_view(graph[id]) || (!inputs.empty() && is_redone_[inputs[0]]))
        is_kept_[id] = !try_to_redo(id);
    }
  }

  bool finds_any() const { return std::ranges::count(is_redone_, true) > 0; }

  Exprs operator()(NodeId id, Exprs& inputs) {
    const auto old = graph_.inputs(id);
    for (std::size_t i = 0; graph_.attributes(id).is_gradient && i < inputs.size(); ++i) {
      if (graph_.attributes(old[i]).stage == graph_.attributes(id).stage)
        inputs[i] = copy_of(old[i], inputs[i]);
    }
    return {};
  }

 private:
  bool can_redo(NodeId id) const {
    const Node& node = graph_[id];
    // A norm's statistics, one for each row, cost less to keep than a step to make them would.
    const Dims& dims = node.results[0].dims;
    const bool is_per_row = dims.size() > 1 && dims.back() == 1;
    return !graph_.attributes(id).is_gradient && node.level == Level::micro_batch &&
           ((node.as<op::Map>() && !is_per_row) || is_view(node));
  }

  // Marks the ops that make this value, if what they start from takes less memory to keep. If the
  // forward pass then need not write the value at all, it may take as much.
  bool try_to_redo(NodeId root) {
    const Expr& value = graph_.value(root);
    std::vector<NodeId> ops{root};
    std::set<NodeId> seen, operands;
    int large_operands = 0;
    double bytes_added = 0;
    for (std::size_t next = 0; next < ops.size(); ++next) {
      for (std::size_t i = 0; const NodeId input : graph_.inputs(ops[next])) {
        const Expr& operand = graph_[ops[next]].inputs[i++];
        if (!seen.insert(input).second || graph_[input].level != Level::micro_batch) continue;
        const bool is_start = is_stored_[input] && !is_view(graph_[input]) && !is_redone_[input] &&
                              2 * rough_count(operand) > rough_count(value) &&
                              is_float(operand.dtype());
        if (!is_kept_[input] && !is_start && can_redo(input) &&
            graph_.attributes(input).stage == graph_.attributes(root).stage) {
          ops.push_back(input);
          continue;
        }
        operands.insert(input);
        if (2 * rough_count(operand) > rough_count(value) && size_of(operand.dtype()) > 1)
          ++large_operands;
        bytes_added += is_kept_[input] ? 0 : rough_bytes(operand);
      }
      if (seen.size() > most_steps) return false;
    }
    const double room = rough_bytes(value) * (is_stored_[root] ? 0.5 : 1.125);
    if (large_operands > most_large_operands || bytes_added > room) return false;
    for (const NodeId id : ops) is_redone_[id] = true;
    for (const NodeId id : operands) is_kept_[id] = true;
    return true;
  }

  // What the backward pass reads in place of `value`, which node `id` has become. All readers share
  // one copy, made where the first of them stands.
  Expr copy_of(NodeId id, const Expr& value) {
    if (!is_redone_[id] || is_kept_[id]) return value;
    if (!is_empty(copies_[id])) return copies_[id];
    Exprs inputs = node_of(value).inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      inputs[i] = copy_of(graph_.inputs(id)[i], inputs[i]);
    const auto location = LocationScope::overriding(graph_[id].origin);
    return copies_[id] = make(graph_[id].op, std::move(inputs));
  }

  const Graph& graph_;
  std::vector<bool> is_stored_;  // By node: the forward pass writes it to memory in any case.
  std::vector<bool> is_kept_;    // By node: it stays in memory until the backward pass.
  std::vector<bool> is_redone_;  // By node: the backward pass has a copy of its op.
  Exprs copies_;
};

}  // namespace

Graph recompute_activations(Graph graph) {
  Recomputer pass(graph);
  return pass.finds_any() ? rewrite(graph, std::ref(pass)) : std::move(graph);
}

}  // namespace tutti::detail
