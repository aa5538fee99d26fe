// Training by averaging gradients, on data that is sent to the workers once and stays there.
#include "classifier.hpp"

int main() {
  tt::Team team = tt::fork({.workers = 2});
  const Points train(team, 2000, 1);
  const Classifier model;

  auto xs = tt::shared("xs", tt::zeros<float>({0, 2}), {tt::rows, 2});
  auto ys = tt::shared("ys", tt::zeros<int>({0}), {tt::rows});
  team.scatter({xs, ys}, {train.x, train.y});  // 1000 rows each

  std::vector<tt::Shared> gradients;
  std::vector<tt::Update> stores;
  for (const tt::Shared& parameter : model.net.parameters()) {
    auto zeros = tt::zeros<float>(team.shapes(parameter)[0]);
    gradients.push_back(tt::shared(parameter.name() + ".gradient", zeros));
    stores.push_back({gradients.back(), grad(model.loss, parameter), tt::Scope::worker});
  }
  auto differentiate = team.function({.updates = stores, .givens = {{model.x, xs}, {model.y, ys}}});
  auto update =
      team.function({.updates = tt::nn::nesterov().apply(
                         model.net.parameters(), {gradients.begin(), gradients.end()}, 0.1)});

  for (int i = 0; i < 500; ++i) {
    differentiate({}, {.local_batch = {random_rows(1000, 100), random_rows(1000, 100)}});
    team.all_reduce(gradients);
    update();
  }
  model.validate(team, /*slices=*/4);
}
