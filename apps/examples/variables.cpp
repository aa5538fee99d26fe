// Each worker has its own copy of a shared variable. Collectives move and reduce the copies.
#include "check.hpp"

int main() {
  tt::Team team = tt::fork({.workers = 3});
  auto total = tt::shared("total", tt::zeros<float>({1}));
  const auto copies_are = [&](const std::vector<float>& values) {
    return nearly_equal(team.gather(total, tt::Join::concat), tt::array({3}, values));
  };

  auto x = tt::input<float>("x", {tt::rows});
  auto add =
      team.function({.inputs = {x}, .updates = {{total, total + sum(x), tt::Scope::worker}}});
  const auto xs = tt::array<float>({6}, {1, 2, 3, 4, 5, 6});
  add({xs});
  check(copies_are({3, 7, 11}), "each worker added its own two rows");

  team.reduce(total, tt::Reduce::sum);
  check(copies_are({21, 7, 11}), "reduce changed the master's copy alone");

  team.broadcast(total);
  check(copies_are({21, 21, 21}), "broadcast gave it to everyone");

  add({xs});
  team.all_reduce(total, tt::Reduce::avg);
  check(copies_are({28, 28, 28}), "all_reduce averaged 24, 28 and 32");

  team.scatter(total, tt::array<float>({3}, {10, 20, 30}));
  check(copies_are({10, 20, 30}), "scatter gave each worker a row");
}
