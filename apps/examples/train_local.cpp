// Training by averaging parameters: each worker takes a Nesterov step on its own rows.
// nn::nesterov() with nn::Sync::local makes the same updates.
#include "classifier.hpp"

int main() {
  tt::Team team = tt::fork({.workers = 2});
  const Points train(team, 2000, 1);
  const Classifier model;

  std::vector<tt::Update> updates;
  for (const tt::Shared& parameter : model.net.parameters()) {
    auto zeros = tt::zeros<float>(team.shapes(parameter)[0]);
    auto velocity = tt::shared(parameter.name() + ".velocity", zeros);
    auto gradient = grad(model.loss, parameter);
    auto next = 0.9 * velocity + gradient;
    updates.push_back({velocity, next, tt::Scope::worker});
    updates.push_back({parameter, parameter - 0.1 * (gradient + 0.9 * next), tt::Scope::worker});
  }
  auto step = team.function({.inputs = {model.x, model.y}, .updates = updates});

  for (int i = 0; i < 500; ++i) {
    step({train.x, train.y}, {.batch = random_rows(2000, 200)});
    team.all_reduce(model.net.parameters());
  }
  model.validate(team);
}
