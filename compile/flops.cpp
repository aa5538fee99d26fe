// The public `flops`: counts the multiply-adds of a lowered graph, for one row of the batch.
#include <map>

#include "compile/graph/scan_body.hpp"
#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

double elements(const Dims& dims) { return static_cast<double>(factor_of(product(dims))); }

double multiplications(const Node& node) {
  const double results = elements(node.results[0].dims);
  if (const auto* matmul = node.as<op::Matmul>())
    return results * elements({node.inputs[0].dims().end()[matmul->transpose_a ? -2 : -1]});
  if (const auto* conv = node.as<op::Convolution>()) {  // Each pixel of y meets each weight once.
    using enum work::Convolution::Pass;
    const Dims& y = conv->pass == forward
                        ? conv->dims
                        : node.inputs[conv->pass == image_gradient ? 0 : 1].dims();
    return elements({y[0], y[1], y[2]}) *
           elements(conv->pass == weight_gradient ? conv->dims : node.inputs[1].dims());
  }
  if (const auto* loss = node.as<op::LinearCrossEntropy>()) {
    const auto [of_x, of_weights, of_bias] = loss->gradients;
    const int products = loss->has_gradients() ? int{of_x} + int{of_weights} : 1;
    return products * results * elements(node.inputs[1].dims());
  }
  if (const auto* attention = node.as<op::Attention>()) {
    const Dims& q = node.inputs[0].dims();
    const Dims& v = node.inputs[2].dims();
    return (attention->pass == work::Attention::Pass::forward ? 1 : 2) *
           elements({q[0], q[1], q[2], v[1], q[3] + v[3]});
  }
  if (const auto* scan = node.as<op::Scan>()) {
    double each = 0;
    for (const Expr& value : in_order(scan->body->results)) each += multiplications(node_of(value));
    return elements({scan->length}) * each;
  }
  const int matmuls = node.as<op::Recurrence>() ? 1 : node.as<op::RecurrenceGradient>() ? 2 : 0;
  if (matmuls == 0) return 0;
  const Dims& sequences = node.inputs[0].dims();
  return matmuls * elements({sequences[0], sequences[1]}) * elements(node.inputs[1].dims());
}

}  // namespace
}  // namespace tutti::detail

double tutti::flops(const std::vector<Expr>& values) {
  using namespace detail;
  std::map<Symbol, double>
      shares;  // By route: the rows that one expert gets for each of the batch.
  double total = 0;
  const Graph graph = lower(Graph(values), true);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* route = node.as<op::Route>())
      shares[route->route] = elements(node.inputs[0].dims()) / route->experts;
    const auto routed = std::ranges::find_if(node.inputs, is_at_expert);
    const double share = routed == node.inputs.end() ? 1 : shares[type_of(*routed).expert.route];
    total += 2 * multiplications(node) * share;
  }
  return total;
}
