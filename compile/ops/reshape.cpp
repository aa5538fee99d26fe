// Ops that change a value's shape: reshape, broadcast and transpose.
#include <algorithm>
#include <numeric>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

Dim product_after(const Dims& dims, std::size_t axis) {
  return product(std::span(dims).subspan(axis + 1));
}

// Finds the RowLayout after a reshape. The distance in memory from one row to the next does not
// change: it is inner * `before` in the old dims, and must be the new inner * `after`, where those
// two are the products of the axes behind the rows. If no new inner gives that, the reshape has
// split or merged rows.
void follow_rows(Inference& node, const ValueType& from, const Dims& to) {
  const auto axis = static_cast<std::size_t>(rows_axis(to));
  const Dim before = product_after(from.dims, from.rows.axis);
  const Dim after = product_after(to, axis);
  const Dim per_row = without_rows(to[axis]);
  if (before == 0 || after == 0) return node.set_row_layout(1, per_row);
  const Dim least = lcm(from.rows.least_inner * before, after);
  const Dim most = gcd(from.rows.most_inner * before, per_row * after);
  if (divide(most, least)) return node.set_row_layout(*divide(least, after), *divide(most, after));
  // Strides that differ only by names still agree if the rows come first on both sides.
  const auto rows_first = [](const Dims& dims, std::size_t at) {
    return product(std::span(dims).first(at)) == 1;
  };
  if (rows_first(from.dims, from.rows.axis) && rows_first(to, axis) &&
      from.rows.most_inner == without_rows(from.dims[from.rows.axis])) {
    return node.set_row_layout(per_row, per_row);
  }
  node.mixes_rows();
}

}  // namespace

Expr reshaped(const Expr& x, Dims dims) {
  return x.dims() == dims ? x : make(op::Reshape{std::move(dims)}, {x});
}

void op::Reshape::infer(Inference& node) const {
  const Expr& x = node.in(0);
  node.result(x.dtype(), dims);
  if (!node.unify(product(x.dims()), product(dims))) {
    refuse(describe(x), " does not have as many elements as ", dims);
  }
  if (rows_in(x.dims()) == 1 && rows_in(dims) == 1) {
    follow_rows(node, type_of(x), dims);
  } else if (rows_in(x.dims()) + rows_in(dims) > 0) {
    node.mixes_rows();
  }
}

Exprs op::Reshape::gradient(const Backward& node) const {
  return {reshaped(node.dy(), node.x().dims())};
}

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims dims = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  auto dim = dims.end() - std::ssize(shorter);
  for (const Dim other : shorter) {
    if (*dim == 1 || (other != 1 && other.fixed() && !dim->fixed())) *dim = other;
    ++dim;
  }
  return dims;
}

Expr broadcast(const Expr& x, Dims dims) {
  return x.dims() == dims ? x : make(op::Broadcast{std::move(dims)}, {x});
}

Expr requiring(Dim have, Dim need, const Expr& x) {
  return is_at_least(have, need).value_or(false) ? x : make(op::Require{have, need}, {x});
}

void op::Require::infer(Inference& node) const {
  if (!node.at_least(have, need)) refuse(have, " must be at least ", need);
  node.result_like(node.in(0));
}

Exprs op::Require::gradient(const Backward& node) const { return {node.dy()}; }

Expr with_dims(const char* name, const Expr& value, const Dims& dims) {
  if (!std::ranges::equal(value.dims(), dims, std::not_fn(never_equal)))
    refuse('`', name, "` must be ", dims, ", not ", describe(value));
  return broadcast(value, dims);
}

void op::Broadcast::infer(Inference& node) const {
  const Dims& from = node.in(0).dims();
  bool fits = from.size() <= dims.size();
  for (std::size_t back = 1; fits && back <= from.size(); ++back) {
    const Dim extent = from[from.size() - back];
    fits = extent == 1 || node.unify(extent, dims[dims.size() - back]);
  }
  if (!fits) {
    refuse(describe(node.in(0)), " does not broadcast to ", dims,
           "; counted from the last, each axis must be equal or 1");
  }
  node.result(node.in(0).dtype(), dims, sharded);
}

Exprs op::Broadcast::gradient(const Backward& node) const {
  const Dims& from = node.x().dims();
  const int added = static_cast<int>(dims.size() - from.size());
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] != 1 && (axis < added || from[axis - added] == 1)) axes.push_back(axis);
  }
  return {reshaped(sum(node.dy(), axes), from)};
}

Expr permuted(const Expr& x, std::span<const int> permutation) {
  return make(op::Transpose{{permutation.begin(), permutation.end()}}, {x});
}

void op::Transpose::infer(Inference& node) const {
  Dims dims = map_to_vector(permutation, [&](const int axis) { return node.in(0).dims()[axis]; });
  node.result(node.in(0).dtype(), std::move(dims));
}

Exprs op::Transpose::gradient(const Backward& node) const {
  std::vector<int> inverse(permutation.size());
  for (int axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return {transpose(node.dy(), inverse)};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr reshape(Arg x, std::vector<Dim> dims) {
  const LocationScope location("reshape", x);
  if (std::ranges::count(dims, Dim(-1)) > 1) refuse("only one extent of ", dims, " may be -1");
  if (const auto open = std::ranges::find(dims, Dim(-1)); open != dims.end()) {
    const Dims asked = dims;
    *open = 1;
    const Dim all = product(x.value.dims());
    const Dim others = product(dims);
    if (factor_of(others) <= 0 || never_equal(all / others * others, all))
      refuse("no extent in place of -1 turns ", describe(x.value), " into ", asked);
    *open = all / others;
  }
  return reshaped(x.value, std::move(dims));
}

Expr flatten(Arg x, Axis from) {
  const LocationScope location("flatten", x);
  Dims dims = x.value.dims();
  const int first = resolve(from, std::max(rank_of(x.value), 1), x.value);
  const Dim joined = product(std::span(dims).subspan(first));
  dims.resize(first + 1, 0);
  dims.back() = joined;
  return reshaped(x.value, std::move(dims));
}

Expr expand_dims(Arg x, Axis axis) {
  const LocationScope location("expand_dims", x);
  Dims dims = x.value.dims();
  dims.insert(dims.begin() + resolve(axis, rank_of(x.value) + 1, x.value), 1);
  return reshaped(x.value, std::move(dims));
}

Expr squeeze(Arg x, Axis axis) {
  const LocationScope location("squeeze", x);
  Dims dims = x.value.dims();
  const auto dropped = dims.begin() + resolve(axis, x.value);
  if (*dropped != 1) refuse("axis ", axis.index, " of ", describe(x.value), " is not of length 1");
  dims.erase(dropped);
  return reshaped(x.value, std::move(dims));
}

Expr broadcast_to(Arg x, std::vector<Dim> dims) {
  const LocationScope location("broadcast_to", x);
  return broadcast(x.value, std::move(dims));
}

Expr transpose(Arg x) {
  const LocationScope location("transpose", x);
  std::vector<int> reversed(x.value.dims().size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return transpose(x, reversed);
}

Expr transpose(Arg x, Axes permutation) {
  const LocationScope location("transpose", x);
  std::vector<int> axes =
      map_to_vector(permutation.list, [&](const Axis axis) { return resolve(axis, x.value); });
  std::vector<int> unmoved(x.value.dims().size());
  std::iota(unmoved.begin(), unmoved.end(), 0);
  if (!std::ranges::is_permutation(axes, unmoved)) {
    refuse(axes, " does not name each axis of ", describe(x.value),
           " once; list them all in their new order, even to swap two");
  }
  return axes == unmoved ? x.value : make(op::Transpose{std::move(axes)}, {x.value});
}

}  // namespace tutti
