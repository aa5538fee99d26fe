#include "compile/passes/row_sharding.hpp"

#include <algorithm>

#include "compile/graph/scan_body.hpp"
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// For each operand, the axis along which it must be split, or -1 for whole.
using OperandAxes = std::optional<std::vector<int>>;

// An axis that has `rows` twice, as after flattening [rows, rows], or in a formula, is always
// whole.
bool can_split(Dim dim) { return rows_in(dim) == 1; }

int first_split_axis(const Dims& dims) {
  const auto found = std::ranges::find_if(dims, can_split);
  return found == dims.end() ? -1 : static_cast<int>(found - dims.begin());
}

// The axis along which the op works, if it treats all positions on the other axes alike.
std::optional<int> working_axis(const Op& op) {
  if (const auto* scatter = std::get_if<op::ScatterAdd>(&op))
    return scatter->take.along ? std::optional(scatter->take.axis) : std::nullopt;
  return axis_of(op);
}

OperandAxes matmul_axes(const op::Matmul& matmul, int rank, int axis) {
  if (axis < rank - 2) return {{axis, axis}};
  if (axis == rank - 2) return {{matmul.transpose_a ? axis + 1 : axis, -1}};
  return {{-1, matmul.transpose_b ? axis - 1 : axis}};
}

// The table is whole wherever it is indexed, and the indices stay split.
OperandAxes take_axes(const op::Take& take, int index_rank, int axis) {
  if (take.along) return {{axis == take.axis ? -1 : axis, axis}};
  if (axis < take.axis) return {{axis, -1}};
  if (axis < take.axis + index_rank) return {{-1, axis - take.axis}};
  return {{axis - index_rank + 1, -1}};
}

// An axis survives a reshape if it keeps its extent, and as many elements come before it.
OperandAxes reshape_axes(std::span<const Dim> from, std::span<const Dim> to, int axis) {
  for (int at = 0; at < std::ssize(from); ++at) {
    if (from[at] == to[axis] && product(from.first(at)) == product(to.first(axis)))
      return std::vector{at};
  }
  return std::nullopt;
}

// The axis rules: how to compute a result that is split along `axis`. Empty if there is no way.
OperandAxes operand_axes(const Node& node, const Op& op, int axis) {
  if (node.as<op::Scan>()) return std::nullopt;
  const Dims& dims = node.results[0].dims;
  const int rank = static_cast<int>(dims.size());
  std::vector same(node.inputs.size(), axis);
  if (node.inputs.empty() || node.as<op::Map>() || node.as<op::Require>() ||
      std::holds_alternative<op::Identity>(op))
    return same;
  const Dims& from = node.inputs[0].dims();
  if (const auto* matmul = node.as<op::Matmul>()) return matmul_axes(*matmul, rank, axis);
  if (const auto* take = node.as<op::Take>())
    return take_axes(*take, rank_of(node.inputs[1]), axis);
  if (node.as<op::Reshape>()) return reshape_axes(from, dims, axis);
  if (const auto* transpose = node.as<op::Transpose>())
    return std::vector{transpose->permutation[axis]};
  if (node.as<op::Broadcast>()) {
    const int at = axis - rank + static_cast<int>(from.size());
    return std::vector{at >= 0 && from[at] != 1 ? at : -1};
  }
  if (const auto* reduction = node.as<op::Reduction>()) {
    for (const int dropped : reduction->axes) axis += dropped <= axis ? 1 : 0;
    return std::vector{axis};
  }
  const auto along = working_axis(op);
  return along && *along != axis ? OperandAxes(same) : std::nullopt;
}

// The op with those of its settings changed that spell out its result's dims. Any other setting
// that has `rows` gets all the rows of `level`, and so does every value in the body of a scan.
Op with_result_dims(Op op, const Dims& dims, Level level) {
  if (auto* slice = std::get_if<op::Slice>(&op)) {
    slice->begin = replace_rows(slice->begin, rows_at(level));
    slice->length = dims[slice->axis];
  }
  if (auto* scan = std::get_if<op::Scan>(&op)) {
    const Graph body = scan->body->graph();
    const Graph whole = rewrite(body, [&](NodeId id, Exprs& inputs) {
      const Dims all = replace_rows(body[id].results[0].dims, rows_at(level));
      return make_all(with_result_dims(body[id].op, all, level), inputs);
    });
    *scan = scan_of(scan->body->rewritten(whole), replace_rows(scan->length, rows_at(level)),
                    scan->reverse);
  }
  if (auto* check = std::get_if<op::Require>(&op))
    check->have = replace_rows(check->have, rows_at(level));
  if (auto* iota = std::get_if<op::Iota>(&op)) iota->count = dims[0];
  if (auto* uniform = std::get_if<op::Uniform>(&op))
    uniform->row_inner = rows_axis(dims) < 0 ? 1 : without_rows(dims[rows_axis(dims)]);
  std::visit(
      [&](auto& which) {
        if constexpr (requires { which.dims = dims; }) which.dims = dims;
      },
      op);
  return op;
}

}  // namespace

RowSharding::Key RowSharding::key(const Expr& value, int axis) {
  return {node_of(value).serial, index_of(value), axis};
}

Dims RowSharding::split_dims(Dims written, int axis) const {
  for (int at = 0; at < std::ssize(written); ++at) {
    if (at != axis) written[at] = replace_rows(written[at], rows_at(level_));
  }
  return written;
}

Dims RowSharding::dims_for(const Dims& written) const {
  return split_dims(written, first_split_axis(written));
}

void RowSharding::seal(const Expr& value) {
  sealed_.insert(node_of(value).serial);
  for (int axis = whole; axis < rank_of(value); ++axis) forms_.erase(key(value, axis));
}

// The value, split along `axis` or whole.
Expr RowSharding::resharded(const Expr& value, int axis, int depth) {
  if (type_of(value).rows.axis == axis) return value;
  Expr& form = forms_[key(value, axis)];
  if (!is_empty(form)) return form;
  if (axis != whole) {
    const Expr all = resharded(value, whole);
    return form = own_rows(all, axis, level_);
  }
  // A view is made again from its operand, which is no larger and may be gathered already. Fills
  // and aranges so need no gather at all.
  constexpr int deepest = 8;
  const Node& node = node_of(value);
  const auto* iota = node.as<op::Iota>();
  const bool is_view = node.as<op::Fill>() || node.as<op::Broadcast>() || node.as<op::Reshape>() ||
                       node.as<op::Transpose>() ||
                       (iota != nullptr && iota->rows_before == rows_before_in(level_));
  if (!is_view || node.row_use != RowUse::keeps || depth == deepest ||
      sealed_.contains(node.serial))
    return form = collect(value, Reduce::gather, level_);
  Exprs inputs = map_to_vector(
      node.inputs, [&](const Expr& input) { return resharded(input, whole, depth + 1); });
  return form = make(with_result_dims(node.op, split_dims(value.dims(), whole), level_),
                     std::move(inputs));
}

// The op's result, split along `axis`. Empty if the op cannot compute it so.
Expr RowSharding::try_split(const Node& written, const Op& op, const Exprs& inputs, int axis) {
  const OperandAxes axes = operand_axes(written, op, axis);
  if (!axes) return {};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if ((*axes)[i] != whole && !can_split(written.inputs[i].dims()[(*axes)[i]])) return {};
  }
  Exprs operands = inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) operands[i] = resharded(inputs[i], (*axes)[i]);
  const Dims dims = split_dims(written.results[0].dims, axis);
  Expr result = make(with_result_dims(op, dims, level_), std::move(operands));
  // The operands' rows may still lie differently within the axis, as when only one is time-major.
  return node_of(result).row_use == RowUse::keeps ? result : Expr();
}

Exprs RowSharding::lower(const Node& written, const Op& op, const Exprs& inputs) {
  const Dims& dims = written.results[0].dims;
  const int first = first_split_axis(dims);
  const Expr split = first < 0 ? Expr() : try_split(written, op, inputs, first);
  if (!is_empty(split)) {
    // A user may want it split along another axis, as for the columns of a contrastive loss. To
    // compute it again that way gathers less than to gather it. What is not used is dropped.
    for (int axis = first + 1; axis < std::ssize(dims); ++axis) {
      if (can_split(dims[axis])) forms_[key(split, axis)] = try_split(written, op, inputs, axis);
    }
    return {split};
  }
  Exprs operands =
      map_to_vector(inputs, [&](const Expr& input) { return resharded(input, whole); });
  Exprs results =
      make_all(with_result_dims(op, split_dims(dims, whole), level_), std::move(operands));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const int axis = first_split_axis(written.results[i].dims);
    if (axis < 0) continue;
    const Expr all = std::exchange(results[i], own_rows(results[i], axis, level_));
    forms_[key(results[i], whole)] = all;
  }
  return results;
}

}  // namespace tutti::detail
