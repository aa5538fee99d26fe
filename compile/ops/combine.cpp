// Ops that reach across micro-batches: combine, global, per_piece, and what they are lowered to.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

void infer_combined(Inference& node, Reduce reduce, Level scope) {
  const Expr& x = node.in(0);
  Dims dims = x.dims();
  if (is_at_expert(x)) {
    refuse("the number of rows in ", describe(x), " is known only at its place; send them back, ",
           "or reduce them");
  }
  if (rows_in(dims) > 1)
    refuse(describe(x), " has `rows` twice or in a sum, so its micro-batches do not fit together");
  if (reduce == Reduce::none) {
    dims = replace_rows(dims,
                        dim_of(scope == Level::team ? Symbol::master_rows : Symbol::worker_rows));
  } else if (reduce == Reduce::gather && has_rows(x)) {
    dims = replace_rows(dims, rows_at(scope));
  } else if (reduce == Reduce::gather) {
    dims.insert(dims.begin(), dim_of(scope == Level::team ? Symbol::team_micro_batches
                                                          : Symbol::worker_micro_batches));
  } else if (has_rows(x)) {
    refuse("cannot take the ", reduce, " across micro-batches of ", describe(x),
           ", which still has `rows`; reduce it over its rows first, or gather it");
  }
  node.result(x.dtype(), std::move(dims));
  node.contracts_rows();
  node.set_level(scope);
  node.combines();
}

// Whether the value is a collective over the team, or only a reshape or transpose of one.
bool is_team_total(const Expr& value) {
  const Node* node = &node_of(value);
  while (is_alias(*node) || node->as<op::Transpose>()) node = &node_of(node->inputs[0]);
  return node->as<op::Collective>() && node->level == Level::team;
}

// The runtime concatenates the micro-batches' bytes, which is right only if rows are outermost. Any
// other value is seen as [outer, rows, inner], transposed to rows first, gathered and put back.
Expr gather_rows(const Expr& x, Level scope) {
  const op::Collective gather{Reduce::gather, scope, Level::micro_batch, true};
  const RowLayout& layout = type_of(x).rows;
  const std::span dims(x.dims());
  const Dim in_axis = divide(without_rows(dims[layout.axis]), layout.most_inner).value_or(1);
  const Dim outer = product(dims.first(layout.axis)) * in_axis;
  if (outer == 1) return make(gather, {x});
  const Dim inner = layout.most_inner * product(dims.subspan(layout.axis + 1));
  const Expr rows_first = transpose(reshaped(x, {outer, rows, inner}), {1, 0, 2});
  return reshaped(transpose(make(gather, {rows_first}), {1, 0, 2}),
                  replace_rows(x.dims(), rows_at(scope)));
}

}  // namespace

Dim rows_at(Level level) {
  constexpr std::array names{Symbol::team_rows, Symbol::worker_rows, Symbol::rows};
  return dim_of(names[static_cast<std::size_t>(level)]);
}

work::RowsBefore rows_before_in(Level level) {
  using enum work::RowsBefore;
  return std::array{in_team, in_worker, none}[static_cast<std::size_t>(level)];
}

Expr own_rows(const Expr& whole, int axis, Level scope) {
  const Dim count = *divide(whole.dims()[axis], rows_at(scope)) * rows;
  return take(whole, make(op::Iota{count, DType::i64, rows_before_in(scope)}), axis);
}

Reduce reduce_of(ReduceOp reduce_op) {
  constexpr std::array reduces{Reduce::sum, Reduce::prod, Reduce::max, Reduce::min};
  return reduces[static_cast<std::size_t>(reduce_op)];
}

Expr collect(const Expr& value, Reduce reduce, Level scope) {
  const Node& node = node_of(value);
  const bool counts_terms =
      reduce == Reduce::sum || reduce == Reduce::prod || reduce == Reduce::gather;
  if (counts_terms && node.follows_combine && node.level <= scope) {
    refuse(
        "cannot take the ", reduce, " across micro-batches of ", describe(value),
        ": a combine has ",
        "already made it the same for all of them, so it would count many times; use it as it is");
  }
  if (reduce == Reduce::gather && has_rows(value)) return gather_rows(value, scope);
  if (!reduces(reduce))
    return make(op::Collective{reduce, scope, Level::micro_batch, has_rows(value)}, {value});

  if (reduce == Reduce::avg && scope == Level::team && is_team_total(value))
    return make(op::Identity{}, {value});

  // A worker's own total counts once, however many slices went into it.
  const bool once_per_worker =
      counts_terms ? node.level == Level::worker : node.level != Level::micro_batch;
  const Level per = once_per_worker ? Level::worker : Level::micro_batch;
  if (reduce != Reduce::avg) return make(op::Collective{reduce, scope, per}, {value});
  const Expr weight = extent(rows_at(per), value.dtype());
  const Expr total = make(op::Extent{rows_at(scope), value.dtype(), true});
  const op::Collective sum{Reduce::sum, scope, per};
  // The average is the sum of value * weight, over the total weight. For the team each term is
  // divided first: a lone micro-batch then has the factor 1, and is not rounded. For a worker the
  // sum is divided last, so that a worker without rows gets 0 / 0, which is NaN.
  return scope == Level::team ? make(sum, {value * (weight / total)})
                              : make(sum, {value * weight}) / total;
}

void op::Global::infer(Inference& node) const { node.result_like(node.in(0)); }

void op::PerPiece::infer(Inference& node) const { node.result_like(node.in(0)); }

void op::Combine::infer(Inference& node) const {
  if (reduce < Reduce::avg || reduce > Reduce::none) refuse("that is not a Reduce");
  if (reduce == Reduce::avg && !is_float(node.in(0).dtype())) {
    refuse("cannot take the avg of ", describe(node.in(0)),
           ", which holds integers; cast it, or use sum");
  }
  infer_combined(node, reduce, scope == Scope::team ? Level::team : Level::worker);
}

void op::Collective::infer(Inference& node) const { infer_combined(node, reduce, scope); }

Exprs op::Collective::gradient(const Backward& node) const {
  if (reduce == Reduce::sum) return {node.dy()};
  ensure(reduce == Reduce::gather && by_rows);
  return {own_rows(node.dy(), type_of(node.x()).rows.axis, scope)};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr combine(Arg x, Reduce op, Scope scope) {
  const LocationScope location("combine", x);
  const bool widens = op == Reduce::sum || op == Reduce::prod;
  return make(op::Combine{op, scope}, {widens ? widened_for_sums(x.value) : x.value});
}

Expr global(Arg serial) {
  const LocationScope location("global", serial);
  return make(op::Global{}, {serial.value});
}

Expr per_piece(Arg x) {
  const LocationScope location("per_piece", x);
  return make(op::PerPiece{}, {x.value});
}

}  // namespace tutti
