#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

// Each rank sums along all the rows of the scope, and keeps its own.
Expr cumsum_across_micro_batches(op::Cumsum running, const Expr& x) {
  const Level scope = std::exchange(running.scope, Level::micro_batch);
  const Expr all = make(running, {collect(x, Reduce::gather, scope)});
  return own_rows(all, running.axis, scope);
}

// Reduces each run of adjacent axes, the last first so that the others keep their numbers.
Expr reduce_in_steps(const op::Reduction& reduction, Expr value) {
  for (std::vector<int> left = reduction.axes; !left.empty();) {
    auto first = left.end() - 1;
    while (first != left.begin() && first[-1] == *first - 1) --first;
    value = reduce(
        value,
        {reduction.reduce_op, {first, left.end()}, Level::micro_batch, reduction.may_be_empty});
    left.erase(first, left.end());
  }
  if (reduction.scope == Level::micro_batch) return value;
  return make(op::Collective{reduce_of(reduction.reduce_op), reduction.scope}, {value});
}

}  // namespace

Graph split_reductions(const Graph& graph) {
  return rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    const auto* running = graph[id].as<op::Cumsum>();
    if (running != nullptr && running->scope != Level::micro_batch)
      return {cumsum_across_micro_batches(*running, inputs[0])};
    const auto* reduction = graph[id].as<op::Reduction>();
    if (reduction == nullptr || reduction->is_simple()) return {};
    return {reduce_in_steps(*reduction, inputs[0])};
  });
}

}  // namespace tutti::detail
