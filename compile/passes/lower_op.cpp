#include "compile/passes/lower_op.hpp"

#include <algorithm>

#include "compile/graph/scan_body.hpp"
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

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
  if (const auto* scan = node.as<op::Scan>()) {
    for (const Expr& value : in_order(scan->body->results)) {
      const auto location = LocationScope::overriding(node_of(value).origin);
      if (!is_at_expert(value)) check_mixing(node_of(value), {});
    }
  }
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

// An expert's rows come from all workers, so nothing computed there belongs to just one.
void check_at_expert(const Node& node, const Exprs& inputs, Level level) {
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

}  // namespace

Exprs OpLowering::lower(const Node& written, Op op, const Exprs& inputs, Level level) {
  const bool is_global = written.as<op::Global>() != nullptr;
  if (is_global && level != Level::team && has_rows_twice(written.inputs[0]))
    refuse(describe(written.inputs[0]), " has `rows` twice or in a sum; reduce it within global");
  if (level == Level::micro_batch && std::ranges::any_of(dims_in(written), has_rows_in_formula)) {
    refuse(
        "it adds to the rows or divides them, which it can do for the whole batch or a worker's, ",
        "but not for each micro-batch; compute it under global, or leave out the Reduce");
  }
  if (written.as<op::PerPiece>() || takes_own_rows(written))
    return {make(op::Identity{}, {inputs[0]})};
  if (!is_all_to_all(written) && !is_global) check_at_expert(written, inputs, level);
  if (const auto* combine = written.as<op::Combine>()) {
    return {collect(inputs[0], combine->reduce,
                    combine->scope == Scope::team ? Level::team : Level::worker)};
  }
  if (is_global || written.as<op::EndStage>()) op = op::Identity{};
  if (auto* extent = std::get_if<op::Extent>(&op)) {
    if (expert_of(written)) {  // Only the expert's owner knows the count, so it sums ones.
      const Expr ones = full({extent->dim}, 1, DType::i64);
      return {cast(reduce(ones, {ReduceOp::sum, {0}, Level::team}), extent->dtype)};
    }
    extent->dim = replace_rows(extent->dim, rows_at(level));
  }
  if (auto* check = std::get_if<op::Require>(&op))
    check->have = replace_rows(check->have, rows_at(level));
  if (auto* iota = std::get_if<op::Iota>(&op)) iota->rows_before = rows_before_in(level);
  if (auto* kernel = std::get_if<op::UserKernel>(&op)) kernel->scope = level;
  return level == Level::micro_batch ? make_all(op, inputs)
                                     : across_ranks(written, op, inputs, level);
}

Dims OpLowering::dims_for(const Expr& written, Level level) const {
  if (level == Level::micro_batch) return written.dims();
  return shardings_[static_cast<std::size_t>(level)].dims_for(written.dims());
}

void OpLowering::seal(const Expr& value) {
  for (RowSharding& sharding : shardings_) sharding.seal(value);
}

// Lowers an op for all the rows of the team, or of a worker.
Exprs OpLowering::across_ranks(const Node& node, Op op, const Exprs& inputs, Level level) {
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
  // A kernel in a gradient may return a weight's gradient, which is a sum over its rows.
  const auto* kernel = std::get_if<op::UserKernel>(&op);
  const bool sums_rows =
      kernel != nullptr && kernel->ordinal == 0 && std::ranges::any_of(inputs, has_rows);
  if (use == RowUse::mixes && !sums_rows && !std::holds_alternative<op::Identity>(op))
    return by_gathering();
  if (auto* running = std::get_if<op::Cumsum>(&op);
      running && rows_in(results[0].dims()[running->axis]) > 0) {
    running->scope = level;
    return make_all(op, inputs);
  }
  if (use != RowUse::contracts && !sums_rows) return results;
  if (auto* reduction = std::get_if<op::Reduction>(&op)) {
    reduction->scope = level;
    return make_all(op, inputs);
  }
  for (Expr& result : results) {
    if (!has_rows(result)) result = make(op::Collective{Reduce::sum, level}, {result});
  }
  return results;
}

}  // namespace tutti::detail
