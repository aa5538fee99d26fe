#include "compile/graph/inference.hpp"

#include <algorithm>

#include "compile/graph/formula.hpp"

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

// The Level of a value that depends on this extent.
Level level_of(Dim dim) {
  Level level = Level::team;
  for (const Symbol name : symbols_in(dim)) {
    if (name == Symbol::rows || is_ragged(name)) return Level::micro_batch;
    if (name == Symbol::worker_rows || name == Symbol::worker_micro_batches) level = Level::worker;
  }
  return level;
}

}  // namespace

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
  for (const Dim dim : dims) {
    for (const Symbol factor : factors_in(dim)) {
      if (is_derived(factor) && !formula_of(factor).is_safe)
        node_.assumptions.push_back({dim_of(factor), 0, true});
    }
  }
  node_.results.push_back({dtype, std::move(dims), {}, expert, sharded});
}

void Inference::result_with_layout(DType dtype, Dims dims, RowLayout layout) {
  layout.axis = rows_axis(dims);
  result(dtype, std::move(dims));
  node_.results.back().rows = layout;
}

std::optional<Dim> Inference::unify(Dim a, Dim b) {
  if (const auto equal = is_equal(a, b)) return *equal ? std::optional(a) : std::nullopt;
  // Rows that are a factor are left out: in an empty micro-batch both sides would be 0, whatever
  // the rest is.
  const bool whole = has_rows_in_formula(a) || has_rows_in_formula(b);
  node_.assumptions.push_back({whole ? a : without_rows(a), whole ? b : without_rows(b), false});
  return symbols_in(a).size() <= symbols_in(b).size() ? a : b;
}

bool Inference::at_least(Dim have, Dim need) {
  if (const auto known = is_at_least(have, need)) return *known;
  node_.assumptions.push_back({have, need, true});
  return true;
}

void Inference::evaluates(Dim setting) {
  if (!setting.fixed()) node_.settings.push_back(setting);
}

void Inference::works_along(Dim extent) { mixes_ = mixes_ || rows_in(extent) > 0; }

void Inference::infer_rows() {
  if (row_use_ == RowUse::keeps) return;
  mixes_ = mixes_ || row_use_ == RowUse::mixes;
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
    const Dim per_row = without_rows(result.dims[axis]);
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
  for (const Dim dim : node_.settings) level = std::max(level, level_of(dim));
  node_.level = level_.value_or(level);
}

}  // namespace tutti::detail
