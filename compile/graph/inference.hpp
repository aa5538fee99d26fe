// What an op's `infer` rule works with.
#pragma once

#include <optional>

#include "compile/graph/node.hpp"

namespace tutti::detail {

// Unless the rule says otherwise, an op keeps its inputs' rows if its results have `rows` once, and
// mixes them if not.
class Inference {
 public:
  static void run(Node& node);

  const Expr& in(std::size_t index) const { return node_.inputs[index]; }
  const Exprs& inputs() const { return node_.inputs; }
  void result(DType dtype, Dims dims);

  // Nothing if the two differ whatever their names are. Else one of them, and the call checks.
  std::optional<Dim> unify(Dim a, Dim b);
  bool at_least(Dim have, Dim need);  // The same.

  void works_along(Dim extent);  // That mixes the rows, if it is their axis.
  void contracts_rows();
  void mixes_rows() { mixes_ = true; }
  void routes_rows() { routes_ = rows_first_ = true; }  // It moves them, and each stays whole.
  // The result's layout, in place of the inputs' own.
  void lays_rows(Dim least_inner, Dim most_inner);
  void lays_rows_first() {
    rows_first_ = true;
  }  // In each result, as the major part of their axis.
  void has_level(Level level) { level_ = level; }
  void combines() { node_.follows_combine = true; }

 private:
  explicit Inference(Node& node) : node_(node) {}
  void settle_rows();
  void settle_level();

  Node& node_;
  bool contracts_ = false;
  bool mixes_ = false;
  bool routes_ = false;
  bool rows_first_ = false;
  std::optional<RowLayout> layout_;
  std::optional<Level> level_;
};

Level level_of(Dim dim);  // The level of a value that depends on this extent.

}  // namespace tutti::detail
