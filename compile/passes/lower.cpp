// Lowering. What an op means depends on whose rows it is computed for: `sum(x)` is a sum over the
// whole batch in an output, but over one micro-batch under `per_piece`. That context is a Mode. A
// backward sweep finds the modes in which each node is needed, and a forward sweep then lowers the
// node once for each of them.
#include <bitset>

#include "compile/ops/build.hpp"
#include "compile/passes/differentiate.hpp"
#include "compile/passes/lower_op.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// The first three match Level, which is the public Scope with one more case. In the last two each
// micro-batch computes its own value, and the team then averages or sums those. Gradients need to
// know that; see `differentiate`.
enum Mode : std::uint8_t { for_team, for_worker, for_micro_batch, to_average, to_sum, mode_count };

Level level_of(Mode mode) { return static_cast<Level>(std::min(mode, for_micro_batch)); }

// Whether the op is linear in the values that differ between micro-batches. To average its results
// is then the same as to apply it to their averages.
bool is_linear(const Node& node) {
  const auto is_common = [](const Expr& x) { return node_of(x).level == Level::team; };
  const auto* reduction = node.as<op::Reduction>();
  if (reduction != nullptr) return reduction->reduce_op == ReduceOp::sum;
  const auto* map = node.as<op::Map>();
  if (node.as<op::Matmul>() || (map != nullptr && map->fn == Fn::mul))
    return std::ranges::any_of(node.inputs, is_common);
  if (map == nullptr) {
    return (is_alias(node) && !node.as<op::Composite>()) || node.as<op::PerPiece>() ||
           node.as<op::Broadcast>() || node.as<op::Transpose>() || node.as<op::Slice>() ||
           node.as<op::Concat>();
  }
  return map->fn == Fn::add || map->fn == Fn::sub || map->fn == Fn::neg ||
         (map->fn == Fn::cast && is_float(map->cast_to)) ||
         (map->fn == Fn::div && is_common(node.inputs[1])) ||
         (map->fn == Fn::where && is_common(node.inputs[0]));
}

// The mode in which a node needs its inputs, if it is itself needed in `mode`.
Mode mode_of_inputs(const Node& node, Mode mode) {
  if (node.as<op::Global>()) return for_team;
  if (node.as<op::PerPiece>()) return std::max(mode, for_micro_batch);
  const auto* combine = node.as<op::Combine>();
  if (combine == nullptr) {
    const bool is_gradient = node.as<op::Grad>() || node.as<op::Reaches>();
    return mode <= for_micro_batch || is_gradient || is_linear(node) ? mode : for_micro_batch;
  }
  const bool over_team = combine->scope == Scope::team;
  if (combine->reduce == Reduce::gather && has_rows(node.inputs[0]))
    return over_team ? for_team : for_worker;
  if (over_team && combine->reduce == Reduce::avg) return to_average;
  return over_team && combine->reduce == Reduce::sum ? to_sum : for_micro_batch;
}

class Lowering {
 public:
  Lowering(const Graph& written, bool for_gpus, bool autocast)
      : written_(written), for_gpus_(for_gpus), autocast_(autocast), entries_(written.size()) {}

  Graph run() {
    find_modes();
    // Inputs and variables go first, so that loading them splits no run of compute steps.
    for (NodeId id = 0; id < written_.size(); ++id) {
      if (is_source(written_[id])) graph_.add({&written_.value(id), 1}, {});
    }
    for (NodeId id = 0; id < written_.size(); ++id) {
      const Node& node = written_[id];
      const auto location = LocationScope::overriding(node.origin);
      for_each_mode(id, [&](Mode mode) {
        entries_[id].lowered[mode] = node.as<op::Grad>()      ? lower_grad(id, mode)
                                     : node.as<op::Reaches>() ? lower_reaches(id, mode)
                                                              : lower_node(id, mode);
        graph_.add(entries_[id].lowered[mode], written_.attributes(id));
        // A random op must be drawn only once, and a gradient must see every use of its value.
        if (!node.as<op::Uniform>() && !entries_[id].is_differentiated) return;
        for (const Expr& result : entries_[id].lowered[mode]) ops_.seal(result);
      });
      if (node.as<op::Uniform>()) ++random_ops_;
      if (node.as<op::UserKernel>()) ++kernels_;
    }
    graph_.set_outputs(written_, [&](const GraphOutput& output) {
      return lowered(output.value, static_cast<Mode>(output.scope));
    });
    return std::move(graph_);
  }

 private:
  struct Entry {
    std::bitset<mode_count> needed;
    bool is_differentiated = false;  // A Grad or a Reaches asks about it.
    int derivatives = 0;             // The most Grads on any path from it to an output.
    std::array<Exprs, mode_count> lowered;
  };

  void find_modes() {
    for (const GraphOutput& output : written_.outputs())
      entries_[written_.id(output.value)].needed.set(static_cast<Mode>(output.scope));
    for (NodeId id = written_.size() - 1; id >= 0; --id) {
      const Node& node = written_[id];
      // These two need only their scalar. Their other inputs say what to differentiate for.
      auto operands = written_.inputs(id);
      if (node.as<op::Grad>() || node.as<op::Reaches>()) {
        for (const NodeId value : operands.subspan(1)) entries_[value].is_differentiated = true;
        operands = operands.first(1);
      }
      if (node.as<op::Composite>()) operands = operands.subspan(chosen_form(id), 1);
      const int derivatives = entries_[id].derivatives + (node.as<op::Grad>() ? 1 : 0);
      for_each_mode(id, [&](Mode mode) {
        for (const NodeId input : operands) {
          entries_[input].needed.set(mode_of_inputs(node, mode));
          entries_[input].derivatives = std::max(entries_[input].derivatives, derivatives);
        }
      });
    }
  }

  // Which input of an op::Composite to keep. A kernel's gradient has no gradient of its own.
  std::size_t chosen_form(NodeId id) const {
    using enum op::Composite::OnGpus;
    const auto on_gpus = written_[id].as<op::Composite>()->on_gpus;
    const bool is_bf16 = autocast_ || written_.value(id).dtype() == DType::bf16;
    const bool has_kernel = !for_gpus_ || on_gpus == always || (on_gpus == in_bf16 && is_bf16);
    // Each is used by the next, and by the composite.
    const auto is_private = [&](NodeId bypassed) { return written_.uses(bypassed) == 2; };
    return has_kernel && entries_[id].derivatives <= 1 &&
                   std::ranges::all_of(written_.inputs(id).subspan(2), is_private)
               ? 1
               : 0;
  }

  template <class Body>
  void for_each_mode(NodeId id, Body body) const {
    for (int mode = 0; mode < mode_count; ++mode) {
      if (entries_[id].needed[mode]) body(static_cast<Mode>(mode));
    }
  }

  const Expr& lowered(const Expr& value, Mode mode) const {
    return entries_[written_.id(value)].lowered[mode][index_of(value)];
  }

  // All the different values that `value` was lowered to.
  Exprs copies_of(const Expr& value) const {
    Exprs copies;
    for_each_mode(written_.id(value), [&](Mode mode) {
      const auto is_this = [&](const Expr& copy) { return same_value(copy, lowered(value, mode)); };
      if (std::ranges::none_of(copies, is_this)) copies.push_back(lowered(value, mode));
    });
    return copies;
  }

  // What the node was lowered to in an earlier mode, if it would be the same in this one.
  const Exprs* same_as_earlier(NodeId id, Mode mode) const {
    const Node& node = written_[id];
    const bool depends_on_level = node.as<op::Extent>() || node.as<op::Iota>() ||
                                  node.as<op::Require>() || node.as<op::Cumsum>() ||
                                  node.row_use != RowUse::keeps;
    for (int index = 0; index < mode; ++index) {
      const auto earlier = static_cast<Mode>(index);
      const auto same = [&](const Expr& input) {
        return same_value(lowered(input, mode_of_inputs(node, earlier)),
                          lowered(input, mode_of_inputs(node, mode)));
      };
      if (entries_[id].needed[earlier] &&
          (!depends_on_level || level_of(earlier) == level_of(mode)) &&
          std::ranges::all_of(node.inputs, same))
        return &entries_[id].lowered[earlier];
    }
    return nullptr;
  }

  Exprs lower_node(NodeId id, Mode mode) {
    const Node& node = written_[id];
    if (is_source(node)) return {written_.value(id)};
    if (node.as<op::Composite>())
      return {lowered(node.inputs[chosen_form(id)], mode_of_inputs(node, mode))};
    if (const Exprs* same = same_as_earlier(id, mode)) return *same;
    const Exprs inputs = map_to_vector(
        node.inputs, [&](const Expr& input) { return lowered(input, mode_of_inputs(node, mode)); });

    Op op = node.op;
    if (auto* uniform = std::get_if<op::Uniform>(&op)) uniform->ordinal = random_ops_;
    if (auto* kernel = std::get_if<op::UserKernel>(&op)) kernel->ordinal = kernels_;
    return ops_.lower(node, std::move(op), inputs, level_of(mode));
  }

  Exprs lower_reaches(NodeId id, Mode mode) {
    const NodeId scalar = graph_.id(lowered(written_[id].inputs[0], mode));
    const auto [entry, is_new] = reaching_.try_emplace(scalar);
    std::vector<bool>& reaching = entry->second;
    if (is_new) reaching = find_reaching(graph_, scalar);
    const auto reaches = [&](const Expr& x) {
      return graph_.id(x) <= scalar && reaching[graph_.id(x)];
    };
    return {fill(Number(std::ranges::any_of(copies_of(written_[id].inputs[1]), reaches)),
                 DType::boolean, {})};
  }

  Exprs lower_grad(NodeId id, Mode mode) {
    // A value that was lowered in several modes gets the sum of its copies' gradients.
    const auto values = std::span(written_[id].inputs).subspan(1);
    Exprs copies;
    std::vector<std::size_t> copy_of;
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::ranges::copy(copies_of(values[i]), std::back_inserter(copies));
      copy_of.resize(copies.size(), i);
    }
    std::optional<Reduce> reduced_by;
    if (mode > for_micro_batch) reduced_by = mode == to_sum ? Reduce::sum : Reduce::avg;
    const Exprs terms =
        differentiate(graph_, ops_, lowered(written_[id].inputs[0], mode), copies, reduced_by);

    Exprs gradients(values.size());
    for (std::size_t i = 0; i < terms.size(); ++i) accumulate(gradients[copy_of[i]], terms[i]);
    // Each gets a node of its own, since a later Grad may differentiate for just this one.
    for (std::size_t i = 0; i < values.size(); ++i) {
      gradients[i] = is_empty(gradients[i]) ? fill(Number(0), values[i].dtype(),
                                                   ops_.dims_for(values[i], level_of(mode)))
                                            : make(op::Identity{}, {gradients[i]});
    }
    return gradients;
  }

  const Graph& written_;
  bool for_gpus_, autocast_;
  std::vector<Entry> entries_;  // By node of `written_`.
  Graph graph_;
  OpLowering ops_;
  std::unordered_map<NodeId, std::vector<bool>> reaching_;  // find_reaching, by scalar.
  std::uint32_t random_ops_ = 0;
  std::uint32_t kernels_ = 1;  // A kernel that a gradient rule calls has 0, so equal calls merge.
};

}  // namespace

Graph lower(const Graph& graph, bool for_gpus, bool autocast) {
  Graph lowered = Lowering(graph, for_gpus, autocast).run();
  // A kernel's gradient is the user's code, and runs during lowering. So it can bring in ops that
  // come too late to get a Mode or a number.
  for (NodeId id = 0; id < lowered.size(); ++id) {
    const Node& node = lowered[id];
    if (needs_lowering(node) || (node.as<op::Uniform>() && lowered.attributes(id).is_gradient)) {
      fail(node.origin,
           ": a kernel's gradient may not use grad, global, per_piece, combine, end_stage or ",
           "random ops; pass such a value to the kernel as an input");
    }
  }
  return lowered;
}

Graph gather_outputs(Graph graph) {
  graph.set_outputs(graph, [&](const GraphOutput& output) {
    Expr value = output.value;
    const auto location = LocationScope::overriding(
        {node_of(value).origin.location, output.is_result() ? "output" : "update"});
    if (has_rows(value)) {
      value = collect(value, Reduce::gather, output.is_result() ? Level::team : Level::worker);
      graph.add({&value, 1}, {});
    } else if (node_of(value).level == Level::micro_batch) {
      refuse(describe(value), " differs from one micro-batch to the next; combine it");
    }
    return value;
  });
  return graph;
}

}  // namespace tutti::detail
