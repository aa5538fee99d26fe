// What a fused loop reads in place of a value that is only a view of another. A chain of
// broadcasts, transposes, slices and reshapes becomes one set of strides, which are still symbolic.
//   transpose(reshape(x : [rows, 6], [rows, 2, 3]), [0, 2, 1])  reads x by (rows: 6, 3: 1, 2: 3)
#pragma once

#include <optional>

#include "compile/graph/graph.hpp"

namespace tutti::detail {

// Walking `axes` in row-major order gives the view's elements in their own row-major order. The
// axes are as few as can be, and need not be the view's, so a reshape changes nothing here.
struct StridedView {
  struct Axis {
    Dim extent, stride;
    bool operator==(const Axis&) const = default;
  };
  using Axes = std::vector<Axis>;

  static StridedView dense(const Expr& value);  // Reads `value` itself.

  // How many times in a row it reads each element of `base`, if that is all that it does.
  std::optional<Dim> repeats() const;
  // The same view, with each element read `times` in a row.
  StridedView repeated(Dim times) const;
  // The elements between steps of each axis but the last.
  Dims edges() const;
  // The axes that make up each of `dims`. Nothing if one would end where no stride can.
  std::optional<std::vector<Axes>> along(const Dims& dims) const;

  Expr base;            // It may be a Fill, and the rest then means nothing.
  bool widens = false;  // `base` has half precision, and the view is f32.
  Axes axes{};
  std::vector<op::StridedLoad::Offset> offsets{};
};

bool widens_half(const Node& node);  // Whether it is a cast from bf16 or f16 to f32.
// Whether the node costs nothing within a loop: a fill, a view, or such a cast.
bool is_free(const Node& node);
// Whether it is a reshape that keeps the number of elements, whatever the symbols are.
bool only_reshapes(const Node& node);
Expr behind_views(Expr value);  // What a chain of such nodes starts from.

// Only for comparing. A symbol counts as 64.
double rough_count(const Dims& dims);
inline double rough_count(const Expr& value) { return rough_count(value.dims()); }
inline double rough_bytes(const Expr& value) {
  return rough_count(value) * static_cast<double>(size_of(value.dtype()));
}

// The views of all the nodes of a graph.
class StridedViews {
 public:
  // Without `merge`, a view reads its own operand, and looks no further back.
  StridedViews(const Graph& graph, bool merge);

  StridedView of(const Expr& value) const;  // What a user of the value reads.
  // What a loop reads to store a node that `is_free`.
  const StridedView& to_store(NodeId id) const { return *views_[id]; }
  // The value whose memory `value` is: itself, or what it reshapes.
  const Expr& holder_of(const Expr& value) const;

 private:
  StridedView view_through(const Node& node, const Expr& value) const;

  const Graph& graph_;
  bool merge_;
  std::vector<std::optional<StridedView>> views_;  // By node, for those that are free.
};

}  // namespace tutti::detail
