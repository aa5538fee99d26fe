// Training as on one device: one function, whose result is the same for any number of workers.
#include "classifier.hpp"

int main() {
  tt::Team team = tt::fork();
  const Points train(team, 2000, 1);
  const Classifier model;

  const auto updates = tt::nn::nesterov().minimize(model.loss, model.net.parameters(), 0.1);
  auto step = team.function({.inputs = {model.x, model.y}, .updates = updates});

  for (int i = 0; i < 500; ++i) step({train.x, train.y}, {.batch = random_rows(2000, 200)});
  model.validate(team);
}
