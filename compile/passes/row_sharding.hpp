// Sharding propagation for the batch axis, as in GSPMD but with one axis. Lowering uses it for ops
// that mix rows, which no rank can compute from its own rows alone.
//
// A lowered value is *split* along at most one axis, where it has `rows`. Along any other axis that
// was written with `rows` it is *whole*, and has `team rows`. To compute a result that is split
// along some axis, an op's axis rule says how each operand must be split, and only what must be
// whole is gathered.
//   before: matmul(a, transpose(b)) : f32[rows, rows]
//   after:  matmul(a, transpose(collective(b; gather))) : f32[rows, team rows]
// An axis whose extent is a formula of the rows, such as `rows - 1`, is always whole.
// An op that cannot be split, such as top_k along the rows, runs on whole operands on every rank.
// Each then takes its own rows of the result, so what follows is split again.
#pragma once

#include <map>
#include <set>

#include "compile/graph/node.hpp"

namespace tutti::detail {

class RowSharding {
 public:
  // `level` says whose rows are the whole: the team's, or one worker's.
  explicit RowSharding(Level level) : level_(level) {}

  // Lowers `op`, which is that of `written`, on lowered inputs. Each result has `dims_for` its own.
  Exprs lower(const Node& written, const Op& op, const Exprs& inputs);
  // The dims that a value gets: it is split along the first axis that can be.
  Dims dims_for(const Dims& written) const;
  // Makes all later uses go through `value` itself, as they must if a gradient for it is wanted.
  void seal(const Expr& value);

 private:
  static constexpr int whole = -1;  // Stands for the axis of a value that is not split.
  using Key = std::tuple<std::uint64_t, int, int>;  // A value's serial and index, and an axis.
  static Key key(const Expr& value, int axis);

  Dims split_dims(Dims written, int axis) const;
  Expr try_split(const Node& written, const Op& op, const Exprs& inputs, int axis);
  Expr resharded(const Expr& value, int axis, int depth = 0);

  Level level_;
  std::map<Key, Expr> forms_;  // The same values, split along other axes or whole.
  std::set<std::uint64_t> sealed_;
};

}  // namespace tutti::detail
