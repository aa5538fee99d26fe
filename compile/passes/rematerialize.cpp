// A chain is a few light elementwise ops that start from values which are in memory anyway. To
// compute it again in each loop that needs it moves no more bytes than to read it back would, and
// saves writing it.
#include <algorithm>

#include "compile/passes/passes.hpp"
#include "compile/passes/strided_view.hpp"

namespace tutti::detail {
namespace {

bool is_light(const Node& node) {
  constexpr std::array light{Fn::cast, Fn::neg,  Fn::relu,  Fn::add,  Fn::sub,
                             Fn::mul,  Fn::less, Fn::equal, Fn::where};
  return node.as<op::Map>() && std::ranges::count(light, node.as<op::Map>()->fn) != 0;
}

// A view that still reads runs of neighbours, so that it can as well be taken of a chain's
// operands.
bool is_cheap_view(const Node& node) {
  const auto* transpose = node.as<op::Transpose>();
  return node.as<op::Slice>() ||
         (transpose != nullptr && transpose->permutation.back() == rank_of(node.inputs[0]) - 1);
}

class Rematerializer {
 public:
  explicit Rematerializer(const Graph& graph) : graph_(graph), entries_(graph.size()) {
    for (NodeId id = graph.size() - 1; id >= 0; --id) find_storage(id);
    for (NodeId id = 0; id < graph.size(); ++id) find_chain(id);
  }

  bool finds_any() const {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_copied(id) || (entries_[id].ops > 0 && is_cheap_view(graph_[id]))) return true;
    }
    return false;
  }

  Exprs operator()(NodeId id, Exprs& inputs) {
    const Node& node = graph_[id];
    if (entries_[id].ops > 0) entries_[id].operands = inputs;
    if (entries_[id].ops > 0 && is_cheap_view(node)) return {copy_of(id, std::identity())};
    const auto old = graph_.inputs(id);
    for (std::size_t i = 0; i < inputs.size() && fuses(node); ++i) {
      if (!is_copied(old[i]) || !in_one_stage(old[i], id)) continue;
      inputs[i] = i > 0 && old[i] == old[i - 1] ? inputs[i - 1] : copy_of(old[i], std::identity());
    }
    return {};
  }

 private:
  static constexpr int most_ops = 8;
  static constexpr std::size_t most_bytes = 4;  // That a chain reads for each element.

  struct Entry {
    bool is_needed = false;    // An op needs it in memory.
    bool is_stored = false;    // It will be in memory, unless it ends a chain.
    bool is_repeated = false;  // It is a fill or a broadcast, and costs next to nothing to read.
    int ops = 0;               // Of the chain that it ends, or else zero.
    std::vector<Expr> roots;   // What that chain reads.
    std::size_t bytes = 0;     // Of one element of each of those.
    Exprs operands;            // In the new graph.
  };

  static bool fuses(const Node& node) {
    return node.as<op::Map>() || only_reshapes(node) || is_fusable_reduction(node);
  }
  bool in_one_stage(NodeId a, NodeId b) const {
    return graph_.attributes(a).stage == graph_.attributes(b).stage;
  }
  bool is_copied(NodeId id) const {
    return entries_[id].ops > 0 && graph_.uses(id) > 1 &&
           entries_[id].bytes <= size_of(graph_.value(id).dtype());
  }

  void find_storage(NodeId id) {
    Entry& entry = entries_[id];
    entry.is_needed = graph_.is_output(id);
    entry.is_stored = !graph_[id].as<op::Map>();
    for (const NodeId user : graph_.users(id)) {
      const Node& node = graph_[user];
      if (only_reshapes(node)) {
        entry.is_needed |= entries_[user].is_needed;
      } else if (!fuses(node) && !is_cheap_view(node)) {
        entry.is_needed = true;
      }
      entry.is_stored |= !node.as<op::Map>() ||
                         graph_.attributes(user).is_gradient != graph_.attributes(id).is_gradient;
    }
    entry.is_stored |= entry.is_needed;
  }

  void find_chain(NodeId id) {
    const Node& node = graph_[id];
    Entry& entry = entries_[id];
    const bool is_view = only_reshapes(node) || is_cheap_view(node);
    entry.is_repeated = node.as<op::Fill>() || node.as<op::Broadcast>() ||
                        (is_view && entries_[graph_.inputs(id)[0]].is_repeated);
    if (node.level != Level::micro_batch || (!is_view && (!is_light(node) || entry.is_needed)))
      return;
    int ops = is_view ? 0 : 1;
    Exprs roots;
    std::size_t bytes = 0;
    const auto add_root = [&](const Expr& root) {
      if (std::ranges::any_of(roots, [&](const Expr& x) { return same_value(x, root); })) return;
      roots.push_back(root);
      bytes += size_of(root.dtype());
    };
    for (std::size_t i = 0; const NodeId input : graph_.inputs(id)) {
      const Entry& operand = entries_[input];
      if (operand.ops > 0 && in_one_stage(input, id)) {
        ops += operand.ops;
        std::ranges::for_each(operand.roots, add_root);
      } else if (!operand.is_repeated) {
        if (!operand.is_stored) return;
        add_root(node.inputs[i]);
      }
      ++i;
    }
    if (ops <= most_ops && bytes <= most_bytes)
      std::tie(entry.ops, entry.roots, entry.bytes) = std::tie(ops, roots, bytes);
  }

  // A new copy of the chain that `id` ends, with `view` taken of all that it reads.
  Expr copy_of(NodeId id, const std::function<Expr(const Expr&)>& view) const {
    const Node& node = graph_[id];
    const auto inputs = graph_.inputs(id);
    if (!node.as<op::Map>())
      return copy_of(inputs[0], [&](const Expr& x) { return view(make(node.op, {x})); });
    Exprs operands = entries_[id].operands;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const bool goes_on = entries_[inputs[i]].ops > 0 && in_one_stage(inputs[i], id);
      operands[i] = goes_on ? copy_of(inputs[i], view) : view(operands[i]);
    }
    return make(node.op, std::move(operands));
  }

  const Graph& graph_;
  std::vector<Entry> entries_;  // By node.
};

}  // namespace

Graph rematerialize(Graph graph) {
  Rematerializer pass(graph);
  return pass.finds_any() ? rewrite(graph, std::ref(pass)) : std::move(graph);
}

}  // namespace tutti::detail
