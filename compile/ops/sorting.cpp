// Sorting. The kernel finds only the order, so the values and their gradient are those of a take.
#include "compile/ops/build.hpp"

namespace tutti::detail {

void op::Argsort::infer(Inference& node) const {
  node.works_along(node.in(0).dims()[axis]);
  node.result(DType::i64, node.in(0).dims());
}

Work op::Argsort::work(const Sizes& node) const {
  return work::Argsort{node.in[0].dtype, around(node.in[0].shape, axis), descending};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr argsort(Arg x, Axis axis, bool descending) {
  const LocationScope location("argsort", x);
  return make(op::Argsort{resolve(axis, x.value), descending}, {x.value});
}

Expr sort(Arg x, Axis axis, bool descending) {
  const LocationScope location("sort", x);
  return take_along_axis(x, argsort(x, axis, descending), axis);
}

}  // namespace tutti
