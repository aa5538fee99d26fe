#include "stages.hpp"

#include <algorithm>
#include <numeric>

#include "text.hpp"

namespace tutti::app {
namespace {

// Cuts greedily: each stage takes layers up to the cost `limit`, but leaves one for each later
// stage.
std::vector<bool> fill_stages(const std::vector<double>& costs, int stages, double limit) {
  std::vector<bool> ends(costs.size() - 1);
  double filled = costs[0];
  for (std::size_t next = 1; next < costs.size(); filled += costs[next++]) {
    if (filled + costs[next] <= limit && std::cmp_greater_equal(costs.size() - next, stages))
      continue;
    ends[next - 1] = true;
    filled = 0;
    --stages;
  }
  return ends;
}

}  // namespace

std::vector<bool> balance_stages(const Model& model, const nn::Module& net, const Expr& x,
                                 ModelOptions options, int stages) {
  if (stages == 1) return {};
  std::vector<double> costs;
  options.layer_done = [&](const Expr& y) {
    costs.push_back(flops({y}));
    return zeros_like(y);  // This cuts the graph, so the next layer is counted alone.
  };
  options.layer_done(model.logits(net, x, options));
  if (std::ssize(costs) < stages)
    fail("--stages ", stages, " is too many: this model can be cut into at most ", costs.size());

  // Bisect for the lowest limit at which the greedy cuts need no more than `stages` stages.
  double low = std::ranges::max(costs);
  double high = std::reduce(costs.begin(), costs.end());
  while (high - low > 1e-6 * high) {
    const double limit = std::midpoint(low, high);
    (std::ranges::count(fill_stages(costs, stages, limit), true) < stages ? high : low) = limit;
  }
  return fill_stages(costs, stages, high);
}

std::function<Expr(const Expr&)> stage_marker(std::vector<bool> ends) {
  return [ends = std::move(ends), layer = std::size_t{0}](const Expr& y) mutable {
    const std::size_t done = layer++;
    return done < ends.size() && ends[done] ? end_stage(y) : y;
  };
}

}  // namespace tutti::app
