// The arithmetic in a graph.
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

double elements(const Dims& dims) { return static_cast<double>(factor_of(product(dims))); }

double multiplications(const Node& node) {
  const double results = elements(node.results[0].dims);
  if (const auto* matmul = node.as<op::Matmul>())
    return results * elements({node.inputs[0].dims().end()[matmul->transpose_a ? -2 : -1]});
  if (const auto* conv = node.as<op::Convolution>()) {
    const auto along = [](const work::Sliding& axis) { return axis.out * axis.taps; };
    return elements({node.inputs[0].dims()[0], conv->channels / conv->groups, conv->filters,
                     along(conv->height), along(conv->width)});
  }
  const int products = node.as<op::Recurrence>() ? 1 : node.as<op::RecurrenceGradient>() ? 2 : 0;
  if (products == 0) return 0;
  const Dims& sequences = node.inputs[0].dims();
  return products * elements({sequences[0], sequences[1]}) * elements(node.inputs[1].dims());
}

}  // namespace
}  // namespace tutti::detail

double tutti::flops(const std::vector<Expr>& values) {
  using namespace detail;
  std::map<Symbol, double> shares;  // By route: the rows that one place gets for each of the batch.
  double total = 0;
  for (const Expr& value : in_order(lower(values, std::vector(values.size(), Level::team)))) {
    const Node& node = node_of(value);
    if (const auto* route = node.as<op::Route>())
      shares[route->route] = elements(node.inputs[0].dims()) / route->places;
    const auto routed = std::ranges::find_if(node.inputs, is_routed);
    const double share =
        routed == node.inputs.end() ? 1 : shares[route_of(*place_in(routed->dims()))];
    total += 2 * multiplications(node) * share;
  }
  return total;
}
