// Ops that change which ranks hold a value, and leave its elements alone.
#include "compile/ops/build.hpp"

namespace tutti::detail {

void op::EndStage::infer(Inference& node) const {
  if (is_at_expert(node.in(0)))
    refuse("a stage cannot end between an all_to_all and its way back; send the rows back first");
  node.result_like(node.in(0));
}

void op::Transfer::infer(Inference& node) const { node.result_like(node.in(0)); }

void op::Shard::infer(Inference& node) const {
  node.result(node.in(0).dtype(), {product(node.in(0).dims())}, true);
}

}  // namespace tutti::detail

tutti::Expr tutti::end_stage(Arg x) {
  const detail::LocationScope location("end_stage", x);
  return detail::make(detail::op::EndStage{}, {x.value});
}
