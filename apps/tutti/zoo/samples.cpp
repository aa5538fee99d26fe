// Checks that the data set's samples suit a model, with advice for when they do not.
#include "text.hpp"
#include "zoo.hpp"

namespace tutti::app::zoo {
namespace {

[[noreturn]] void refuse(const Expr& x, const std::string& wanted, const std::string& remedy) {
  fail("this model takes ", wanted, ", but the data are ", Type{x.dtype(), x.dims()}, "; ", remedy);
}

}  // namespace

Expr images(const Expr& x, std::int64_t shortest_side) {
  const std::vector<Dim>& dims = x.dims();
  if (dims.size() != 4) {
    refuse(x, "images [rows, channels, height, width]", "mlp takes samples of any shape");
  }
  if (dims[2].fixed() < shortest_side || dims[3].fixed() < shortest_side) {
    refuse(x, cat("images of at least ", shortest_side, " by ", shortest_side),
           "pad them, or use mlp");
  }
  return x;
}

Expr padded_to_32(const Expr& x) {
  const Dim side = images(x, 1).dims()[2];
  if (side != x.dims()[3] || (side != 28 && side != 32)) {
    refuse(x, "images of 28 by 28 or 32 by 32", "resize them, or use lenet");
  }
  return side == 32 ? x : pad(x, {{0, 0}, {0, 0}, {2, 2}, {2, 2}});
}

Expr tokens(const Expr& x) {
  if (x.dtype() != DType::i64 || x.dims().size() != 2 || x.dims()[1] == 0) {
    refuse(x, "integer tokens [rows, steps]", "try --dataset synthetic-tokens");
  }
  return x;
}

}  // namespace tutti::app::zoo
