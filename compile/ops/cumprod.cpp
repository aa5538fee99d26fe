// Running products, as a case of the linear recurrence s[j + 1] = a[j] s[j] + b[j]. The gradient of
// that is another such recurrence, so derivatives of any order divide by nothing, and hold at
// zeros.
#include "compile/ops/build.hpp"

namespace tutti::detail {

void op::LinearScan::infer(Inference& node) const {
  node.works_along(node.in(0).dims()[axis]);
  node.result(node.in(0).dtype(), node.in(0).dims());
}

// Let t[j] be the whole gradient for s[j + 1], which is 0 for the last j. A state reaches the
// scalar directly and through the next one, so t[j - 1] = a[j] t[j] + ds[j]. That is the same
// recurrence, run backward. The gradients for a[j] and b[j] are then t[j] s[j] and t[j].
Exprs op::LinearScan::gradient(const Backward& node) const {
  const Expr later = make(LinearScan{axis, !reverse, 0}, {node.x(), node.dy()});
  return {later * node.y(), later};
}

Work op::LinearScan::work(const Sizes& node) const {
  return work::LinearScan{node.in[0].dtype, around(node.in[0].shape, axis), reverse, initial};
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr cumprod(Arg x, Axis axis) {
  const LocationScope location("cumprod", x);
  const Expr factors = widened_for_sums(x.value);
  // Adding -0 changes no float, whereas adding 0 would turn -0 into 0.
  const Expr terms = -zeros_like(factors);
  return make(op::LinearScan{resolve(axis, x.value), false, 1}, {factors, terms}) * factors;
}

}  // namespace tutti
