// Uses the installed library, and leaves a data set for the installed command.
#include <tutti/tutti.hpp>

int main() {
  const auto xs = tutti::array<float>({4, 1}, {1, 2, 3, 4});
  tutti::save_npz("data.npz", {{"x", xs}, {"y", tutti::array<int>({4}, {0, 0, 1, 1})}});

  tutti::Team team = tutti::fork({.workers = 3});
  auto x = tutti::input<float>("x", {tutti::rows, 1});
  auto total = team.function({.inputs = {x}, .outputs = {sum(x)}});
  return total({xs})[0].item<float>() == 10 ? 0 : 1;
}
