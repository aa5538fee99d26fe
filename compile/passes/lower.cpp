// From the serial graph that the user wrote to the one that every rank runs on its own rows.
#include <bitset>

#include "compile/ops/build.hpp"
#include "compile/passes/differentiate.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// What a node is computed for. A node that is needed in several modes is lowered once for each.
enum class Mode : std::uint8_t {
  team,
  worker,
  micro_batch,
  micro_batch_to_average,
  micro_batch_to_sum
};
constexpr std::size_t modes = 5;

Level level_of(Mode mode) { return static_cast<Level>(std::min(mode, Mode::micro_batch)); }

Mode mode_of_inputs(const Node& node, Mode mode) {
  if (node.as<op::Global>()) return Mode::team;
  if (node.as<op::PerPiece>()) return std::max(mode, Mode::micro_batch);
  const auto* combine = node.as<op::Combine>();
  if (combine == nullptr) return mode;
  if (combine->reduce == Reduce::gather && has_rows(node.inputs[0]))
    return combine->scope == Scope::team ? Mode::team : Mode::worker;
  if (combine->scope == Scope::team && combine->reduce == Reduce::avg)
    return Mode::micro_batch_to_average;
  if (combine->scope == Scope::team && combine->reduce == Reduce::sum)
    return Mode::micro_batch_to_sum;
  return Mode::micro_batch;
}

bool asks_about_values(const Node& node) { return node.as<op::Grad>() || node.as<op::Reaches>(); }

// A Grad's other inputs say what to differentiate for; it does not need their values.
std::span<const Expr> operands(const Node& node) {
  return std::span(node.inputs).first(asks_about_values(node) ? 1 : node.inputs.size());
}

class Lowering {
 public:
  explicit Lowering(const Stages& stages) : stages_(stages) {}

  Graph run(const Graph& graph, std::span<const Level> scopes) {
    const Exprs order = in_order(graph);
    for (std::size_t i = 0; i < graph.size(); ++i) need(graph[i], static_cast<Mode>(scopes[i]));
    for (auto value = order.rbegin(); value != order.rend(); ++value) {
      const Node& node = node_of(*value);
      for_each_mode(node, [&](Mode mode) {
        for (const Expr& input : operands(node)) need(input, mode_of_inputs(node, mode));
      });
    }
    for (const Expr& value : order) {
      const Node& node = node_of(value);
      for_each_mode(node, [&](Mode mode) {
        entries_[&node].lowered[static_cast<std::size_t>(mode)] =
            node.as<op::Grad>()      ? lower_grad(node, mode)
            : node.as<op::Reaches>() ? lower_reaches(node, mode)
                                     : lower_node(value, mode);
      });
      if (node.as<op::Uniform>()) ++random_ops_;
      if (node.as<op::UserKernel>()) ++kernels_;
    }
    Graph result;
    for (std::size_t i = 0; i < graph.size(); ++i) {
      result.push_back(lowered(graph[i], static_cast<Mode>(scopes[i])));
    }
    return result;
  }

 private:
  struct Entry {
    std::bitset<modes> needed;
    std::array<Exprs, modes> lowered;
  };

  void need(const Expr& value, Mode mode) {
    entries_[&node_of(value)].needed.set(static_cast<std::size_t>(mode));
  }

  template <class Body>
  void for_each_mode(const Node& node, Body body) {
    const auto needed = entries_[&node].needed;
    for (std::size_t mode = 0; mode < modes; ++mode) {
      if (needed[mode]) body(static_cast<Mode>(mode));
    }
  }

  const Expr& lowered(const Expr& value, Mode mode) {
    return entries_[&node_of(value)].lowered[static_cast<std::size_t>(mode)][index_of(value)];
  }

  // What the node was lowered to in an earlier mode, if it would be the same in this one.
  const Exprs* same_as_earlier(const Node& node, Mode mode) {
    const bool depends_on_level = node.as<op::Extent>() || node.as<op::Iota>() ||
                                  node.as<op::Scan>() || node.row_use != RowUse::keeps;
    for (std::size_t index = 0; index < static_cast<std::size_t>(mode); ++index) {
      const auto earlier = static_cast<Mode>(index);
      const auto same = [&](const Expr& input) {
        return same_value(lowered(input, mode_of_inputs(node, earlier)),
                          lowered(input, mode_of_inputs(node, mode)));
      };
      const Entry& entry = entries_[&node];
      if (entry.needed[index] && (!depends_on_level || level_of(earlier) == level_of(mode)) &&
          std::ranges::all_of(node.inputs, same))
        return &entry.lowered[index];
    }
    return nullptr;
  }

  Origin origin_of(const Node& node) const {
    Origin origin = node.origin;
    if (const auto found = stages_.of.find(&node); found != stages_.of.end())
      origin.stage = found->second;
    return origin;
  }

  Exprs lower_node(const Expr& value, Mode mode) {
    const Node& node = node_of(value);
    const LocationScope location(origin_of(node));
    if (is_source(node)) return {value};
    if (const Exprs* same = same_as_earlier(node, mode)) return *same;
    const Level level = level_of(mode);
    Exprs inputs;
    for (const Expr& input : node.inputs)
      inputs.push_back(lowered(input, mode_of_inputs(node, mode)));

    if (node.as<op::Global>() || node.as<op::PerPiece>() || node.as<op::EndStage>())
      return {make(op::Identity{}, inputs)};
    if (!routes(node)) check_routed(node, inputs, level);
    if (const auto* combine = node.as<op::Combine>()) {
      return {collect(inputs[0], combine->reduce,
                      combine->scope == Scope::team ? Level::team : Level::worker)};
    }
    Op op = node.op;
    if (auto* extent = std::get_if<op::Extent>(&op)) {
      if (place_in(extent->dim)) {  // Only the place knows.
        const Expr ones = full({extent->dim}, 1, DType::i64);
        return {cast(reduce(ones, {ReduceOp::sum, {0}, Level::team}), extent->dtype)};
      }
      extent->dim = replace_rows(extent->dim, rows_at(level));
    } else if (auto* iota = std::get_if<op::Iota>(&op)) {
      using enum work::RowsBefore;
      iota->rows_before = std::array{in_team, in_worker, none}[static_cast<std::size_t>(level)];
    } else if (auto* uniform = std::get_if<op::Uniform>(&op)) {
      uniform->ordinal = random_ops_;
    } else if (auto* kernel = std::get_if<op::UserKernel>(&op)) {
      kernel->ordinal = kernels_;
    } else if (auto* scan = std::get_if<op::Scan>(&op)) {
      if (rows_in(value.dims()[scan->axis]) > 0) scan->scope = level;
    }
    Exprs results = make_all(op, inputs);
    const RowUse use = level == Level::micro_batch ? RowUse::keeps : node_of(results[0]).row_use;
    if (use == RowUse::mixes) refuse_mixing(node);
    if (use == RowUse::keeps) return results;
    if (auto* reduction = std::get_if<op::Reduction>(&op)) {
      reduction->scope = level;
      return make_all(op, inputs);
    }
    for (Expr& result : results) result = make(op::Collective{Reduce::sum, level}, {result});
    return results;
  }

  // The rows at a place come from every micro-batch, so nothing there belongs to one micro-batch or
  // worker.
  static void check_routed(const Node& node, const Exprs& inputs, Level level) {
    if (!place_named_by(node) && std::ranges::none_of(inputs, is_routed)) return;
    const bool spans_rows = node.as<op::Extent>() || node.row_use != RowUse::keeps;
    const auto is_local = [](const Expr& x) {
      return !is_routed(x) && node_of(x).level != Level::team;
    };
    if ((level != Level::team && spans_rows) || std::ranges::any_of(inputs, is_local)) {
      refuse("the rows at a place of an all_to_all come from all workers, so they have no value ",
             "for one micro-batch or worker; compute this for the whole batch, as nn::Sync::global "
             "does");
    }
  }

  [[noreturn]] static void refuse_mixing(const Node& node) {
    const auto found = std::ranges::find_if(node.inputs, has_rows);
    const std::string operand = found == node.inputs.end() ? "its result" : describe(*found);
    refuse(node.as<op::UserKernel>() ? "this kernel does not keep" : "it mixes", " the rows of ",
           operand, ", which are split over the workers, so it cannot give the one-device answer; ",
           "combine(..., Reduce::gather) the rows first, or compute it per micro-batch, with ",
           "per_piece or by naming a Reduce");
  }

  Exprs lower_reaches(const Node& node, Mode mode) {
    Exprs copies;
    for_each_mode(node_of(node.inputs[1]),
                  [&](Mode used) { copies.push_back(lowered(node.inputs[1], used)); });
    const Expr& scalar = lowered(node.inputs[0], mode);
    const bool reaches = find_varying(in_order({&scalar, 1}), copies).contains(&node_of(scalar));
    const LocationScope location(node.origin);
    return {fill(Number(reaches), DType::boolean, {})};
  }

  Exprs lower_grad(const Node& node, Mode mode) {
    // A value that the scalar uses in several modes gets the sum over its copies.
    const auto values = std::span(node.inputs).subspan(1);
    Exprs copies;
    std::vector<std::size_t> owners;
    for (std::size_t i = 0; i < values.size(); ++i) {
      for_each_mode(node_of(values[i]), [&](Mode used) {
        const Expr& copy = lowered(values[i], used);
        for (std::size_t at = owners.size(); at > 0 && owners[at - 1] == i; --at) {
          if (same_value(copies[at - 1], copy)) return;
        }
        copies.push_back(copy);
        owners.push_back(i);
      });
    }
    std::optional<Reduce> reduced_by;
    if (mode > Mode::micro_batch)
      reduced_by = mode == Mode::micro_batch_to_sum ? Reduce::sum : Reduce::avg;
    const Exprs parts = differentiate(lowered(node.inputs[0], mode), copies, reduced_by);

    const LocationScope location(node.origin);
    Exprs gradients(values.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      Expr& total = gradients[owners[i]];
      if (!is_empty(parts[i])) total = is_empty(total) ? parts[i] : total + parts[i];
    }
    // Each gets a node of its own, as a later Grad may ask for the gradient for just this one.
    for (std::size_t i = 0; i < values.size(); ++i) {
      gradients[i] =
          is_empty(gradients[i]) ? zeros_like(values[i]) : make(op::Identity{}, {gradients[i]});
    }
    return gradients;
  }

  const Stages& stages_;
  std::unordered_map<const Node*, Entry> entries_;
  std::uint32_t random_ops_ = 0;
  std::uint32_t kernels_ = 1;  // Those that a gradient brings in have 0, and equal ones merge.
};

// Each rank scans all the rows of the scope, and keeps its own.
Expr scan_across_micro_batches(op::Scan scan, const Expr& x) {
  const Level scope = std::exchange(scan.scope, Level::micro_batch);
  const Expr all = make(scan, {collect(x, Reduce::gather, scope)});
  const auto before =
      scope == Level::team ? work::RowsBefore::in_team : work::RowsBefore::in_worker;
  return take(all, make(op::Iota{x.dims()[scan.axis], DType::i64, before}), scan.axis);
}

}  // namespace

Graph lower(const Graph& graph, std::span<const Level> scopes, const Stages& stages) {
  Graph lowered = Lowering(stages).run(graph, scopes);
  // Only a kernel's gradient can bring in these, since it runs the user's code during lowering.
  for (const Expr& value : in_order(lowered)) {
    const Node& node = node_of(value);
    if (node.as<op::Global>() || node.as<op::PerPiece>() || node.as<op::Combine>() ||
        node.as<op::Grad>() || node.as<op::EndStage>() ||
        (node.as<op::Uniform>() && node.origin.in_gradient)) {
      fail(node.origin,
           ": a kernel's gradient may not use grad, global, per_piece, combine, end_stage or ",
           "random ops; pass such a value to the kernel as an input");
    }
  }
  return lowered;
}

Graph split_reductions(const Graph& graph) {
  return rewrite(graph, [](const Expr& old, Exprs inputs) -> Exprs {
    const auto* scan = node_of(old).as<op::Scan>();
    if (scan != nullptr && scan->scope != Level::micro_batch)
      return {scan_across_micro_batches(*scan, inputs[0])};
    const auto* reduction = node_of(old).as<op::Reduction>();
    if (reduction == nullptr) return rebuild(old, std::move(inputs));
    Expr value = inputs[0];
    for (std::vector<int> left = reduction->axes; !left.empty();) {  // The last run of axes first.
      auto first = left.end() - 1;
      while (first != left.begin() && first[-1] == *first - 1) --first;
      value = reduce(value, {reduction->reduce_op, {first, left.end()}});
      left.erase(first, left.end());
    }
    if (reduction->scope == Level::micro_batch) return {value};
    return {make(op::Collective{reduce_of(reduction->reduce_op), reduction->scope}, {value})};
  });
}

}  // namespace tutti::detail
