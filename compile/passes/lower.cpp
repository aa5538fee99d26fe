// Lowering. What an op means depends on whose rows it is computed for: `sum(x)` is a sum over the
// whole batch in an output, but over one micro-batch under `per_piece`. That context is a Mode. A
// backward sweep finds the modes in which each node is needed, and a forward sweep then lowers the
// node once for each of them.
#include <bitset>

#include "compile/ops/build.hpp"
#include "compile/passes/differentiate.hpp"
#include "compile/passes/passes.hpp"
#include "compile/passes/row_sharding.hpp"

namespace tutti::detail {
namespace {

// The first three match Level. In the last two each micro-batch computes its own value, and the
// team then averages or sums those. Gradients need to know that; see `differentiate`.
enum Mode : std::uint8_t { for_team, for_worker, for_micro_batch, to_average, to_sum, mode_count };

Level level_of(Mode mode) { return static_cast<Level>(std::min(mode, for_micro_batch)); }

// The mode in which a node needs its inputs, if it is itself needed in `mode`.
Mode mode_of_inputs(const Node& node, Mode mode) {
  if (node.as<op::Global>()) return for_team;
  if (node.as<op::PerPiece>()) return std::max(mode, for_micro_batch);
  const auto* combine = node.as<op::Combine>();
  if (combine == nullptr) return mode;
  const bool over_team = combine->scope == Scope::team;
  if (combine->reduce == Reduce::gather && has_rows(node.inputs[0]))
    return over_team ? for_team : for_worker;
  if (over_team && combine->reduce == Reduce::avg) return to_average;
  return over_team && combine->reduce == Reduce::sum ? to_sum : for_micro_batch;
}

bool has_rows_twice(const Expr& value) { return rows_in(value.dims()) > 1; }

// Whether the node is take(x, arange(rows)), in which each row picks itself.
bool takes_own_rows(const Node& node) {
  const auto* take = node.as<op::Take>();
  return take != nullptr && !take->along && node_of(node.inputs[1]).as<op::Iota>() &&
         node.inputs[1].dtype() == DType::i64 && node.inputs[1].dims()[0] == rows &&
         node.inputs[0].dims()[take->axis] == rows && !has_rows_twice(node.inputs[0]);
}

// Refuses the ways of mixing rows that gathering would not mend.
void check_mixing(const Node& node, const Exprs& inputs) {
  if (node.as<op::Map>() && node.as<op::Map>()->pairs_rows_unasked) {
    std::string operands;
    for (const Expr& input : node.inputs) {
      if (node_of(input).as<op::Broadcast>() && has_rows(node_of(input).inputs[0]))
        operands += (operands.empty() ? "" : " and ") + describe(node_of(input).inputs[0]);
    }
    refuse(operands, " broadcast to ", node.results[0].dims, ", which pairs each row with all the ",
           "others; squeeze one to pair each row with itself or, if you mean all pairs, give both ",
           "equally many axes with expand_dims");
  }
  const auto found = std::ranges::find_if(node.inputs, has_rows);
  const auto operand = [&] { return found == node.inputs.end() ? "its result" : describe(*found); };
  if (node.as<op::UserKernel>()) {
    refuse("this kernel does not keep the rows of ", operand(),
           ", which are split over the workers, so it cannot give the one-device answer; ",
           "combine(..., Reduce::gather) the rows first, or compute it per micro-batch, with ",
           "per_piece or by naming a Reduce");
  }
  if (expert_of(node) || std::ranges::any_of(inputs, is_at_expert))
    refuse("it mixes the rows at a place of an all_to_all; work on them one by one, or sum them");
  if (std::ranges::any_of(inputs, has_rows_twice)) {
    refuse("it mixes the rows of ", operand(), ", which each micro-batch has paired for itself; ",
           "reduce it within per_piece");
  }
}

class Lowering {
 public:
  explicit Lowering(const Graph& written) : written_(written), entries_(written.size()) {}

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
        for (const Expr& result : entries_[id].lowered[mode]) {
          for (RowSharding& sharding : shardings_) sharding.seal(result);
        }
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
      for_each_mode(id, [&](Mode mode) {
        for (const NodeId input : operands) entries_[input].needed.set(mode_of_inputs(node, mode));
      });
    }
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
                                  node.as<op::Scan>() || node.row_use != RowUse::keeps;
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
    if (const Exprs* same = same_as_earlier(id, mode)) return *same;
    const Level level = level_of(mode);
    Exprs inputs = map_to_vector(
        node.inputs, [&](const Expr& input) { return lowered(input, mode_of_inputs(node, mode)); });

    if (node.as<op::Global>() && mode != for_team && has_rows_twice(node.inputs[0]))
      refuse(describe(node.inputs[0]), " has `rows` twice; reduce it within global");
    if (node.as<op::PerPiece>() || takes_own_rows(node)) return {make(op::Identity{}, {inputs[0]})};
    if (!is_all_to_all(node) && !node.as<op::Global>()) check_at_expert(node, inputs, level);
    if (const auto* combine = node.as<op::Combine>()) {
      return {collect(inputs[0], combine->reduce,
                      combine->scope == Scope::team ? Level::team : Level::worker)};
    }
    Op op = node.as<op::Global>() || node.as<op::EndStage>() ? op::Identity{} : node.op;
    if (auto* extent = std::get_if<op::Extent>(&op)) {
      if (expert_of(node)) {  // Only the expert's owner knows the count, so it sums ones.
        const Expr ones = full({extent->dim}, 1, DType::i64);
        return {cast(reduce(ones, {ReduceOp::sum, {0}, Level::team}), extent->dtype)};
      }
      extent->dim = replace_rows(extent->dim, rows_at(level));
    } else if (auto* iota = std::get_if<op::Iota>(&op)) {
      iota->rows_before = rows_before_in(level);
    } else if (auto* uniform = std::get_if<op::Uniform>(&op)) {
      uniform->ordinal = random_ops_;
    } else if (auto* kernel = std::get_if<op::UserKernel>(&op)) {
      kernel->ordinal = kernels_;
    }
    return level == Level::micro_batch ? make_all(op, inputs)
                                       : across_ranks(node, op, inputs, level);
  }

  // Lowers an op for all the rows of the team, or of a worker.
  Exprs across_ranks(const Node& node, Op op, const Exprs& inputs, Level level) {
    const auto by_gathering = [&] {
      check_mixing(node, inputs);
      return shardings_[static_cast<std::size_t>(level)].lower(node, op, inputs);
    };
    // A value that was written with `rows` twice is whole along some axis now, so the op's settings
    // and operands no longer fit as they are. That does not matter to a reduction of all its rows.
    const int result_rows = rows_in(node.results[0].dims);
    const bool respelled = result_rows > 1 || std::ranges::any_of(node.inputs, has_rows_twice);
    if (respelled && std::ranges::none_of(inputs, has_rows_twice) &&
        !(node.as<op::Reduction>() && result_rows == 0))
      return by_gathering();

    Exprs results = make_all(op, inputs);
    const RowUse use = node_of(results[0]).row_use;
    if (use == RowUse::mixes && !std::holds_alternative<op::Identity>(op)) return by_gathering();
    if (auto* scan = std::get_if<op::Scan>(&op);
        scan && rows_in(results[0].dims()[scan->axis]) > 0) {
      scan->scope = level;
      return make_all(op, inputs);
    }
    if (use != RowUse::contracts) return results;
    if (auto* reduction = std::get_if<op::Reduction>(&op)) {
      reduction->scope = level;
      return make_all(op, inputs);
    }
    for (Expr& result : results) result = make(op::Collective{Reduce::sum, level}, {result});
    return results;
  }

  // An expert's rows come from all workers, so nothing computed there belongs to just one.
  static void check_at_expert(const Node& node, const Exprs& inputs, Level level) {
    if (!expert_of(node) && std::ranges::none_of(inputs, is_at_expert)) return;
    const bool spans_rows = node.as<op::Extent>() || node.row_use != RowUse::keeps;
    const auto is_local = [](const Expr& x) {
      return !is_at_expert(x) && node_of(x).level != Level::team;
    };
    if ((level != Level::team && spans_rows) || std::ranges::any_of(inputs, is_local)) {
      refuse("the rows at a place of an all_to_all come from all workers, so they have no value ",
             "for one micro-batch or worker; compute this for the whole batch, as ",
             "nn::Sync::global does");
    }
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
        differentiate(graph_, lowered(written_[id].inputs[0], mode), copies, reduced_by);

    Exprs gradients(values.size());
    for (std::size_t i = 0; i < terms.size(); ++i) accumulate(gradients[copy_of[i]], terms[i]);
    // Each gets a node of its own, since a later Grad may differentiate for just this one.
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Dims& dims = values[i].dims();
      gradients[i] = !is_empty(gradients[i])
                         ? make(op::Identity{}, {gradients[i]})
                         : fill(Number(0), values[i].dtype(),
                                mode < for_micro_batch && has_rows_twice(values[i])
                                    ? shardings_[mode].dims_for(dims)
                                    : dims);
    }
    return gradients;
  }

  const Graph& written_;
  std::vector<Entry> entries_;  // By node of `written_`.
  Graph graph_;
  std::array<RowSharding, 2> shardings_{RowSharding(Level::team), RowSharding(Level::worker)};
  std::unordered_map<NodeId, std::vector<bool>> reaching_;  // find_reaching, by scalar.
  std::uint32_t random_ops_ = 0;
  std::uint32_t kernels_ = 1;  // A kernel that a gradient rule calls has 0, so equal calls merge.
};

}  // namespace

Graph lower(const Graph& graph) {
  Graph lowered = Lowering(graph).run();
  // A kernel's gradient is the user's code, and runs during lowering. So it can bring in ops that
  // come too late to be lowered or numbered.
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
