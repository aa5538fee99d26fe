#include "compile/graph/inference.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// Narrows `layout` to what `other` allows too. False if nothing is left.
bool intersect(std::optional<RowLayout>& layout, const RowLayout& other) {
  if (!layout) layout = other;
  if (layout->least_inner == other.least_inner && layout->most_inner == other.most_inner)
    return true;
  layout->least_inner = lcm(layout->least_inner, other.least_inner);
  layout->most_inner = gcd(layout->most_inner, other.most_inner);
  return divide(layout->most_inner, layout->least_inner).has_value();
}

}  // namespace

Level level_of(Dim dim) {
  Level level = Level::team;
  for (const Symbol name : symbols_in(dim)) {
    if (name == Symbol::rows) return Level::micro_batch;
    if (name == Symbol::worker_rows || name == Symbol::worker_micro_batches) level = Level::worker;
  }
  return level;
}

void Inference::run(Node& node) {
  Inference inference(node);
  std::visit([&](const auto& op) { op.infer(inference); }, node.op);
  inference.settle_rows();
  inference.settle_level();
}

void Inference::result(DType dtype, Dims dims) {
  if (dims.size() > max_axes) refuse("a value may have at most ", max_axes, " axes");
  for (const Dim dim : dims) {
    if (place_in(dim) && (rows_in(dim) != 1 || rows_in(dims) != 1))
      refuse("the rows at a place of an all_to_all cannot be split or paired, as in ", dims);
  }
  Shape factors(dims.size());
  std::ranges::transform(dims, factors.begin(), factor_of);
  try {
    element_count(factors);
  } catch (const Error& error) {
    refuse(error.what());
  }
  node_.results.push_back({dtype, std::move(dims)});
}

std::optional<Dim> Inference::unify(Dim a, Dim b) {
  if (a == b) return a;
  if (rows_in(a) != rows_in(b) || symbols_in(a) == symbols_in(b) || place_in(a) != place_in(b))
    return std::nullopt;
  // Without `rows`, or an empty micro-batch would let the other names differ.
  node_.assumptions.push_back({replace_rows(a, 1), replace_rows(b, 1), false});
  return symbols_in(a).size() <= symbols_in(b).size() ? a : b;
}

bool Inference::at_least(Dim have, Dim need) {
  if (symbols_in(have) == symbols_in(need)) return factor_of(have) >= factor_of(need);
  node_.assumptions.push_back({have, need, true});
  return true;
}

void Inference::works_along(Dim extent) { mixes_ = mixes_ || rows_in(extent) > 0; }

void Inference::contracts_rows() { contracts_ = true; }

void Inference::lays_rows(Dim least_inner, Dim most_inner) {
  layout_ = RowLayout{0, least_inner, most_inner};
}

void Inference::settle_rows() {
  bool takes_rows = false;
  std::optional<RowLayout> common;
  for (const Expr& input : node_.inputs) {
    if (!has_rows(input)) continue;
    takes_rows = true;
    if (!layout_ && !rows_first_ && !intersect(common, type_of(input).rows)) mixes_ = true;
  }
  if (layout_) common = layout_;

  for (ValueType& result : node_.results) {
    const int count = rows_in(result.dims);
    if (count > 1 || (count == 0 && takes_rows && !contracts_ && !routes_)) mixes_ = true;
    if (count == 0) continue;
    const int axis = rows_axis(result.dims);
    const Dim per_row = replace_rows(result.dims[axis], 1);
    result.rows = common && !mixes_ ? *common : RowLayout{0, rows_first_ ? per_row : 1, per_row};
    result.rows.axis = axis;
  }
  node_.row_use = mixes_ ? RowUse::mixes : contracts_ ? RowUse::contracts : RowUse::keeps;
}

void Inference::settle_level() {
  Level level = Level::team;
  for (const Expr& input : node_.inputs) {
    level = std::max(level, node_of(input).level);
    node_.follows_combine = node_.follows_combine || node_of(input).follows_combine;
  }
  for (const ValueType& result : node_.results) {
    for (const Dim dim : result.dims) level = std::max(level, level_of(dim));
  }
  node_.level = level_.value_or(level);
}

}  // namespace tutti::detail
