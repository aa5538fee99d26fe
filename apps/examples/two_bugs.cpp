// A fit with two bugs, which docs/debugging.md finds from the prompt.
#include <tutti/tutti.hpp>
namespace tt = tutti;

int main() {
  tt::Team team = tt::fork({.workers = 2});
  auto x = tt::input<float>("x", {tt::rows, 2});
  auto y = tt::input<float>("y", {tt::rows});
  auto w = tt::shared("w", tt::zeros<float>({2}));
  auto features = sqrt(x);
  auto guess = sum(features * w, 1);
  auto loss = mean(square(guess - y));
  auto step = team.function({.name = "step",
                             .inputs = {x, y},
                             .outputs = {loss},
                             .updates = {{w, w - 0.125 * grad(loss, w), tt::Scope::worker}}});

  auto xs = tt::array<float>({8, 2}, {1, 0, 4, 1, 0, 4, 1, 1, 9, 0, 1, 4, 4, -1, 0, 1});
  auto ys = tt::array<float>({8}, {1, 4, 4, 3, 3, 5, 4, 2});
  step({xs, ys}, {.batch = tt::Range{0, 4}});
  return tt::repl(team, {.arrays = {{"xs", xs}, {"ys", ys}}}).failed_lines;
}
