// Lowers one op whose inputs are lowered already. `lower` calls it for each node of the user's
// graph, and `differentiate` for the nodes that a kernel's gradient makes.
#pragma once

#include <array>

#include "compile/passes/row_sharding.hpp"

namespace tutti::detail {

class OpLowering {
 public:
  // Returns what computes `op`, which is that of `written`, on all the rows of `level`.
  Exprs lower(const Node& written, Op op, const Exprs& inputs, Level level);
  Dims dims_for(const Expr& written, Level level) const;  // The dims that it is lowered to.
  void seal(const Expr& value);                           // See RowSharding::seal.

 private:
  Exprs across_ranks(const Node& node, Op op, const Exprs& inputs, Level level);

  std::array<RowSharding, 2> shardings_{RowSharding(Level::team), RowSharding(Level::worker)};
};

}  // namespace tutti::detail
