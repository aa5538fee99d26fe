// Ops that reach across pieces: combine, global, per_piece, and what they are lowered to.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

void infer_combined(Inference& node, Reduce reduce, Level scope) {
  const Expr& x = node.in(0);
  Dims dims = x.dims();
  if (is_routed(x)) {
    refuse("the number of rows in ", describe(x), " is known only at its place; send them back, ",
           "or reduce them");
  }
  if (rows_in(dims) > 1)
    refuse(describe(x), " has `rows` twice, so its pieces do not fit together");
  if (reduce == Reduce::none) {
    dims = replace_rows(dims, named(scope == Level::team ? Name::master_rows : Name::worker_rows));
  } else if (reduce == Reduce::gather && has_rows(x)) {
    dims = replace_rows(dims, rows_at(scope));
  } else if (reduce == Reduce::gather) {
    dims.insert(dims.begin(),
                named(scope == Level::team ? Name::team_pieces : Name::worker_pieces));
  } else if (has_rows(x)) {
    refuse("cannot take the ", reduce, " across pieces of ", describe(x),
           ", which still has `rows`; reduce it over its rows first, or gather it");
  }
  node.result(x.dtype(), std::move(dims));
  node.contracts_rows();
  node.has_level(scope);
  node.combines();
}

// Whether it is a total over the team, merely moved about.
bool is_team_total(const Expr& value) {
  const Node* node = &node_of(value);
  while (only_renames(*node) || node->as<op::Transpose>()) node = &node_of(node->inputs[0]);
  return node->as<op::Collect>() && node->level == Level::team;
}

// The runtime joins pieces end to end, so other layouts are transposed there and back.
Expr gather_rows(const Expr& x, Level scope) {
  const op::Collect gather{Reduce::gather, scope, Level::piece, true};
  const RowLayout& layout = type_of(x).rows;
  const std::span dims(x.dims());
  const Dim in_axis = divide(replace_rows(dims[layout.axis], 1), layout.most_inner).value_or(1);
  const Dim outer = product(dims.first(layout.axis)) * in_axis;
  if (outer == 1) return make(gather, {x});
  const Dim inner = layout.most_inner * product(dims.subspan(layout.axis + 1));
  const Expr rows_first = transpose(reshaped(x, {outer, rows, inner}), {1, 0, 2});
  return reshaped(transpose(make(gather, {rows_first}), {1, 0, 2}),
                  replace_rows(x.dims(), rows_at(scope)));
}

}  // namespace

Dim rows_at(Level level) {
  constexpr std::array names{Name::team_rows, Name::worker_rows, Name::rows};
  return named(names[static_cast<std::size_t>(level)]);
}

Reduce reduce_of(Fold fold) {
  constexpr std::array reduces{Reduce::sum, Reduce::prod, Reduce::max, Reduce::min};
  return reduces[static_cast<std::size_t>(fold)];
}

Expr collect(const Expr& value, Reduce reduce, Level scope) {
  const Node& node = node_of(value);
  const bool counts_terms =
      reduce == Reduce::sum || reduce == Reduce::prod || reduce == Reduce::gather;
  if (counts_terms && node.follows_combine && node.level <= scope) {
    refuse(
        "cannot take the ", reduce, " across pieces of ", describe(value), ": a combine has ",
        "already made it the same for all of them, so it would count many times; use it as it is");
  }
  if (reduce == Reduce::gather && has_rows(value)) return gather_rows(value, scope);
  if (!folds(reduce))
    return make(op::Collect{reduce, scope, Level::piece, has_rows(value)}, {value});

  if (reduce == Reduce::avg && scope == Level::team && is_team_total(value))
    return make(op::Identity{}, {value});

  // A worker's own total counts once, however many slices went into it.
  const bool once_per_worker =
      counts_terms ? node.level == Level::worker : node.level != Level::piece;
  const Level per = once_per_worker ? Level::worker : Level::piece;
  if (reduce != Reduce::avg) return make(op::Collect{reduce, scope, per}, {value});
  const Expr weight = extent(rows_at(per), value.dtype());
  const Expr total = make(op::Extent{rows_at(scope), value.dtype(), true});
  const op::Collect sum{Reduce::sum, scope, per};
  // Dividing last gives a worker without rows its NaN. Dividing first leaves one piece unrounded.
  return scope == Level::team ? make(sum, {value * (weight / total)})
                              : make(sum, {value * weight}) / total;
}

void op::Global::infer(Inference& node) const {
  node.result(node.in(0).dtype(), node.in(0).dims());
}

void op::PerPiece::infer(Inference& node) const {
  node.result(node.in(0).dtype(), node.in(0).dims());
}

void op::Combine::infer(Inference& node) const {
  if (reduce < Reduce::avg || reduce > Reduce::none) refuse("that is not a Reduce");
  if (reduce == Reduce::avg && !is_float(node.in(0).dtype())) {
    refuse("cannot take the avg of ", describe(node.in(0)),
           ", which holds integers; cast it, or use sum");
  }
  infer_combined(node, reduce, scope == Scope::team ? Level::team : Level::worker);
}

void op::Collect::infer(Inference& node) const { infer_combined(node, reduce, scope); }

Exprs op::Collect::gradient(const Backward& node) const {
  ensure(reduce == Reduce::sum);
  return {node.dy()};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr combine(Arg piece, Reduce op, Scope scope) {
  const Building building("combine", piece);
  const bool widens = op == Reduce::sum || op == Reduce::prod;
  return make(op::Combine{op, scope}, {widens ? widened_for_sums(piece.value) : piece.value});
}

Expr global(Arg serial) {
  const Building building("global", serial);
  return make(op::Global{}, {serial.value});
}

Expr per_piece(Arg piece) {
  const Building building("per_piece", piece);
  return make(op::PerPiece{}, {piece.value});
}

}  // namespace tutti
