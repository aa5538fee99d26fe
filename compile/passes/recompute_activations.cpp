// A value that the backward pass reads stays in memory from the forward pass until then. If a few
// elementwise ops can make it from values that stay anyway, it need not. Ops round the same
// wherever they are fused, so no bit changes.
#include <algorithm>
#include <set>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_steps = 48;  // Nodes that are visited to make one value again.
constexpr int most_large_operands = 2;  // Each is one more trip through memory.

bool is_view(const Node& node) {
  return node.as<op::Reshape>() || node.as<op::Identity>() ||
         (needs_fusing(node) && !node.as<op::Map>());
}

// Only for comparing. An axis whose length is not known yet counts as 64.
double rough_bytes(const Expr& value) {
  auto bytes = static_cast<double>(size_of(value.dtype()));
  for (const Dim dim : value.dims())
    bytes *= static_cast<double>(dim.fixed().value_or(64 * factor_of(dim)));
  return bytes;
}

class Recomputer {
 public:
  explicit Recomputer(const Graph& graph)
      : graph_(graph), is_kept_(graph.size()), is_redone_(graph.size()), copies_(graph.size()) {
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
    return !graph_.attributes(id).is_gradient && node.level == Level::micro_batch &&
           (node.as<op::Map>() || is_view(node));
  }

  // Marks the ops that make this value, if what they start from is kept anyway, or is much smaller.
  bool try_to_redo(NodeId root) {
    const double bytes = rough_bytes(graph_.value(root));
    std::vector<NodeId> ops{root};
    std::set<NodeId> seen, operands;
    int large_operands = 0;
    double bytes_added = 0;
    for (std::size_t next = 0; next < ops.size(); ++next) {
      for (std::size_t i = 0; const NodeId input : graph_.inputs(ops[next])) {
        const double size = rough_bytes(graph_[ops[next]].inputs[i++]);
        if (!seen.insert(input).second || graph_[input].level != Level::micro_batch) continue;
        if (!is_kept_[input] && can_redo(input) &&
            graph_.attributes(input).stage == graph_.attributes(root).stage) {
          ops.push_back(input);
          continue;
        }
        operands.insert(input);
        large_operands += 2 * size > bytes ? 1 : 0;
        bytes_added += is_kept_[input] ? 0 : size;
      }
      if (seen.size() > most_steps) return false;
    }
    if (large_operands > most_large_operands || 2 * bytes_added > bytes) return false;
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
