#include "compile/graph/inference.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// Narrows `layout` to the inner extents that `other` allows too: the multiples of both least ones
// that divide both largest ones. Returns false if none is left.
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
    if (name == Symbol::rows || is_ragged(name)) return Level::micro_batch;
    if (name == Symbol::worker_rows || name == Symbol::worker_micro_batches) level = Level::worker;
  }
  return level;
}

void Inference::run(Node& node) {
  Inference inference(node);
  std::visit([&](const auto& op) { op.infer(inference); }, node.op);
  inference.infer_rows();
  inference.infer_level();
}

void Inference::result(DType dtype, Dims dims, bool sharded) {
  if (dims.size() > max_axes) refuse("a value may have at most ", max_axes, " axes");
  const Expert expert = expert_in(dims);
  if (expert && rows_in(dims) != 1)
    refuse("the rows at a place of an all_to_all cannot be split or paired, as in ", dims);
  std::array<std::int64_t, max_axes> factors{};
  std::ranges::transform(dims, factors.begin(), factor_of);
  try {
    element_count(std::span(factors).first(dims.size()));
  } catch (const Error& error) {
    refuse(error.what());
  }
  node_.results.push_back({dtype, std::move(dims), {}, expert, sharded});
}

std::optional<Dim> Inference::unify(Dim a, Dim b) {
  if (a == b) return a;
  if (rows_in(a) != rows_in(b) || symbols_in(a) == symbols_in(b) ||
      ragged_symbol_in(a) != ragged_symbol_in(b))
    return std::nullopt;
  // The rows are left out: in an empty micro-batch both sides would be 0, whatever the rest is.
  node_.assumptions.push_back({replace_rows(a, 1), replace_rows(b, 1), false});
  return symbols_in(a).size() <= symbols_in(b).size() ? a : b;
}

bool Inference::at_least(Dim have, Dim need) {
  if (symbols_in(have) == symbols_in(need)) return factor_of(have) >= factor_of(need);
  node_.assumptions.push_back({have, need, true});
  return true;
}

void Inference::works_along(Dim extent) { mixes_ = mixes_ || rows_in(extent) > 0; }

void Inference::infer_rows() {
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

void Inference::infer_level() {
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
