// One matmul, split over the workers by rows, and three ways to reduce its micro-batches.
#include "check.hpp"

int main() {
  tt::Team team = tt::fork();
  auto x = tt::input<float>("x", {tt::rows, 10});  // Each worker gets some of the rows.
  auto y = tt::input<float>("y", {10, 5});         // Each worker gets all of it.
  auto z = matmul(x, y);
  auto f = team.function({.inputs = {x, y},
                          .outputs = {{mean(z, 0), tt::Reduce::avg},
                                      {sum(z, 0), tt::Reduce::sum},
                                      {max(z, 0), tt::Reduce::max}}});
  team.distribute();

  const auto random = tt::nn::uniform_init(1);
  const tt::Array xs = team.data(random({101, 10}, 1));
  const tt::Array ys = random({10, 5}, 2);
  const auto together = f({xs, ys});
  const auto alone = f.solo({xs, ys});

  std::cout << "on " << team.size() << " workers, the maxima are " << together[2] << '\n';
  check(nearly_equal(together[0], alone[0]), "the mean is the master's own");
  check(nearly_equal(together[1], alone[1]), "so is the sum");
  check(nearly_equal(together[2], alone[2]), "and so is the maximum");
}
