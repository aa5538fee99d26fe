// Indexing by several arrays, as in NumPy's table[i, j]. The indexed axes are flattened into one,
// and the arrays are joined into one index for that.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// Whether the value is arange(rows) along its first axis, and only repeats along the others.
bool numbers_its_rows(Expr value) {
  while (rank_of(value) > 0 && value.dims()[0] == rows) {
    const Node& node = node_of(value);
    if (node.as<op::Iota>()) return value.dtype() != DType::u8;  // That one wraps too soon.
    const bool repeats = node.as<op::Broadcast>() && rank_of(node.inputs[0]) == rank_of(value);
    if (!repeats && !node.as<op::Reshape>()) return false;
    value = Expr(node.inputs[0]);
  }
  return false;
}

// The position that the indices name in a row-major array with these extents. Each index is checked
// against its own extent, by looking it up: one that is too large would else name another element.
Expr flat_position(std::span<const Expr> indices, std::span<const Dim> extents) {
  Expr position = full({}, 0, DType::i64);
  for (std::size_t axis = 0; axis < indices.size(); ++axis) {
    const Expr checked = take(arange(extents[axis]), indices[axis]);
    if (axis == 0) {
      position = checked;
      continue;
    }
    // Equal ranks say that it is meant if two indices have `rows` on different axes.
    const Dims dims = broadcast_dims(position.dims(), checked.dims());
    position = broadcast(position, dims) * extent(extents[axis]) + broadcast(checked, dims);
  }
  return position;
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr index(Arg table, const std::vector<Expr>& indices) {
  const LocationScope location("index", table);
  const Expr& x = table.value;
  if (indices.empty() || std::ssize(indices) > rank_of(x)) {
    refuse("it needs one array for each of the first few axes of ", describe(x), ", not ",
           indices.size());
  }
  Dims picked;
  for (const Expr& each : indices) {
    require_indices(each);
    picked = broadcast_dims(picked, each.dims());
  }
  const std::span extents = std::span(x.dims()).first(indices.size());
  const std::span rest = std::span(x.dims()).subspan(indices.size());

  if (extents[0] != rows || !numbers_its_rows(indices[0]) ||
      indices[0].dims().size() != picked.size()) {
    if (indices.size() == 1) return take(x, indices[0]);
    Dims flat{product(extents)};
    flat.insert(flat.end(), rest.begin(), rest.end());
    return take(reshaped(x, std::move(flat)), flat_position(indices, extents));
  }

  // Each row picks from itself, so no worker needs another's rows.
  const Expr own = broadcast(indices[0], picked);
  const Expr within = flat_position(std::span(indices).subspan(1), extents.subspan(1));
  const Dim per_row = product(std::span(picked).subspan(1));
  const Expr values =
      take_along_axis(reshaped(x, {rows, product(extents.subspan(1)), product(rest)}),
                      reshaped(broadcast(within, own.dims()), {rows, per_row, 1}), 1);
  picked.insert(picked.end(), rest.begin(), rest.end());
  return reshaped(values, std::move(picked));
}

}  // namespace tutti
