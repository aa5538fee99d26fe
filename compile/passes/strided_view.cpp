#include "compile/passes/strided_view.hpp"

#include <algorithm>
#include <cmath>

namespace tutti::detail {
namespace {

using StridedAxes = StridedView::Axes;

StridedAxes joined(const std::vector<StridedAxes>& runs) {
  StridedAxes axes;
  for (const StridedAxes& run : runs) {
    for (const auto [extent, stride] : run) {
      if (extent == 1) continue;
      if (!axes.empty() && axes.back().stride == stride * extent) {
        axes.back() = {axes.back().extent * extent, stride};
      } else {
        axes.push_back({extent, stride});
      }
    }
  }
  return axes;
}

// The view of a broadcast, a transpose or a slice, given that of its operand. Nothing if strides
// cannot express it, which never happens to a dense operand.
std::optional<StridedView> moved(const Node& node, StridedView view) {
  const Dims& from = node.inputs[0].dims();
  const Dims& to = node.results[0].dims;
  const auto runs = view.along(from);
  if (!runs) return std::nullopt;
  std::vector<StridedAxes> next = *runs;
  if (const auto* transpose = node.as<op::Transpose>()) {
    next = map_to_vector(transpose->permutation, [&](int axis) { return (*runs)[axis]; });
  } else if (const auto* slice = node.as<op::Slice>()) {
    StridedAxes& run = next[slice->axis];
    if (run.size() > 1) return std::nullopt;
    const Dim stride = run.empty() ? 0 : run[0].stride;
    if (slice->begin != 0) view.offsets.push_back({slice->begin, from[slice->axis], stride});
    run = {{slice->length, stride * slice->step}};
  } else {
    next.insert(next.begin(), to.size() - from.size(), StridedAxes());
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      // Where a call is to check that two extents are equal, they are spelled differently.
      if (next[axis].size() <= 1) {
        next[axis] = {{to[axis], next[axis].empty() ? 0 : next[axis][0].stride}};
      } else if (from[axis + from.size() - to.size()] != to[axis]) {
        return std::nullopt;
      }
    }
  }
  view.axes = joined(next);
  return view;
}

}  // namespace

StridedView StridedView::dense(const Expr& value) {
  return {value, false, joined({{{product(value.dims()), 1}}})};
}

std::optional<Dim> StridedView::repeats() const {
  const bool stands_still = !axes.empty() && axes.back().stride == 0;
  const std::span walked = std::span(axes).first(axes.size() - (stands_still ? 1 : 0));
  if (!offsets.empty() || !std::ranges::equal(walked, dense(base).axes)) return std::nullopt;
  return stands_still ? axes.back().extent : 1;
}

StridedView StridedView::repeated(Dim times) const {
  return {base, widens, joined({axes, {{times, 0}}}), offsets};
}

Dims StridedView::edges() const {
  Dims found;
  for (auto axis = std::ssize(axes) - 1; axis > 0; --axis)
    found.push_back(axes[axis].extent * (found.empty() ? 1 : found.back()));
  return found;
}

std::optional<std::vector<StridedAxes>> StridedView::along(const Dims& dims) const {
  std::vector<Axes> runs(dims.size());
  Axes left = axes;
  for (auto axis = std::ssize(dims) - 1; axis >= 0; --axis) {
    for (Dim needed = dims[axis]; needed != 1;) {
      if (left.empty()) return std::nullopt;
      const auto [extent, stride] = left.back();
      const auto rest = divide(extent, needed);
      const Dim taken = rest ? needed : extent;
      const auto still_needed = divide(needed, taken);
      if (!still_needed) return std::nullopt;
      needed = *still_needed;
      runs[axis].insert(runs[axis].begin(), {taken, stride});
      left.pop_back();
      if (rest && *rest != 1) left.push_back({*rest, stride * taken});
    }
  }
  return runs;
}

bool widens_half(const Node& node) {
  const auto* map = node.as<op::Map>();
  return map != nullptr && map->fn == Fn::cast && is_half(node.inputs[0].dtype());
}

bool is_free(const Node& node) {
  return node.as<op::Fill>() || node.as<op::Broadcast>() || node.as<op::Transpose>() ||
         node.as<op::Slice>() || widens_half(node);
}

bool only_reshapes(const Node& node) {
  return node.as<op::Reshape>() && product(node.inputs[0].dims()) == product(node.results[0].dims);
}

Expr behind_views(Expr value) {
  while (!node_of(value).inputs.empty() &&
         (is_free(node_of(value)) || only_reshapes(node_of(value))))
    value = Expr(node_of(value).inputs[0]);
  return value;
}

double rough_count(const Dims& dims) {
  double count = 1;
  for (const Dim dim : dims)
    count *= static_cast<double>(factor_of(dim)) * std::pow(64, factors_in(dim).size());
  return count;
}

StridedViews::StridedViews(const Graph& graph, bool merge)
    : graph_(graph), merge_(merge), views_(graph.size()) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (is_free(graph[id])) views_[id] = view_through(graph[id], graph.value(id));
  }
}

const Expr& StridedViews::holder_of(const Expr& value) const {
  const Expr* holder = &value;
  while (merge_ && only_reshapes(node_of(*holder))) holder = node_of(*holder).inputs.data();
  return *holder;
}

StridedView StridedViews::of(const Expr& value) const {
  const Expr& holder = holder_of(value);
  return merge_ && is_free(node_of(holder)) ? *views_[graph_.id(holder)]
                                            : StridedView::dense(holder);
}

StridedView StridedViews::view_through(const Node& node, const Expr& value) const {
  if (node.as<op::Fill>()) return {value};
  StridedView view = of(node.inputs[0]);
  if (node_of(view.base).as<op::Fill>() && merge_) return view;
  view.widens |= widens_half(node);
  if (product(value.dims()) == 0) return {view.base, view.widens, {{0, 1}}};  // It reads nothing.
  if (widens_half(node)) return view;
  // The call checks that the result is empty too, though its extents do not show it.
  if (product(node.inputs[0].dims()) == 0)
    return {view.base, view.widens, joined({{{product(value.dims()), 0}}})};
  const auto found = moved(node, view);
  return found ? *found : moved(node, StridedView::dense(holder_of(node.inputs[0]))).value();
}

}  // namespace tutti::detail
