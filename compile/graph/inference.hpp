// Type inference. When a node is made, its op's `infer` rule gets one of these. The rule checks the
// inputs, states each result's dtype and dims, and says what the op does along the batch's rows.
// From that, Inference fills in the node's ValueTypes, RowUse, Level and Assumptions.
#pragma once

#include <optional>

#include "compile/graph/node.hpp"

namespace tutti::detail {

class Inference {
 public:
  static void run(Node& node);

  const Expr& in(std::size_t index) const { return node_.inputs[index]; }
  const Exprs& inputs() const { return node_.inputs; }
  void result(DType dtype, Dims dims, bool sharded = false);  // Appends one.
  // An op with a graph of its own knows from that what it does with the rows. It states each
  // result's RowLayout with this, and then calls `set_row_use`.
  void result_with_layout(DType dtype, Dims dims, RowLayout layout);
  void set_row_use(RowUse use) { row_use_ = use; }
  void result_like(const Expr& value) { result(value.dtype(), value.dims()); }

  // Requires a == b. Returns nothing if they differ whatever the symbols are, and else the simpler
  // of the two. If that depends on the symbols, each call will check it.
  std::optional<Dim> unify(Dim a, Dim b);
  bool at_least(Dim have, Dim need);  // Likewise for have >= need.
  void evaluates(Dim setting);        // See Node::settings.

  // A rule that calls none of the following keeps its inputs' rows if each result has rows once,
  // and mixes them if not.
  void works_along(Dim extent);  // Elements along an axis meet, which mixes rows if it has them.
  // The op is linear in its first operand, and its results without rows are sums over the rows.
  // Lowering adds those up across the ranks. Only op::Reduction may reduce in another way.
  void contracts_rows() { contracts_ = true; }
  void mixes_rows() { mixes_ = true; }
  void routes_rows() { routes_ = rows_first_ = true; }  // Whole rows move, as in an all_to_all.
  // These two give the results a RowLayout of their own, in place of the inputs'. With the second,
  // the rows are the outermost factor of their axis.
  void set_row_layout(Dim least_inner, Dim most_inner) { layout_ = {0, least_inner, most_inner}; }
  void set_rows_outermost() { rows_first_ = true; }

  // Without this, a node has the narrowest Level among its inputs, its dims and its settings.
  void set_level(Level level) { level_ = level; }
  void combines() { node_.follows_combine = true; }

 private:
  explicit Inference(Node& node) : node_(node) {}
  void infer_rows();
  void infer_level();

  Node& node_;
  bool contracts_ = false;
  bool mixes_ = false;
  bool routes_ = false;
  bool rows_first_ = false;
  std::optional<RowLayout> layout_;
  std::optional<RowUse> row_use_;
  std::optional<Level> level_;
};

}  // namespace tutti::detail
