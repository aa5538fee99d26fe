// The shared plan and the replicated plan, at sizes where the cost model has a choice.
#include <cstdlib>
#include <sstream>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

const bool has_one_plan = device() == DeviceKind::cuda;

Team team_with_plan(const char* plan, int workers) {
  const char* outer = std::getenv("TUTTI_PLAN");
  const std::string before = outer != nullptr ? outer : "";
  const std::shared_ptr<void> restore(nullptr,
                                      [&](void*) { setenv("TUTTI_PLAN", before.c_str(), 1); });
  setenv("TUTTI_PLAN", plan, 1);
  return team_of(workers);
}

// Three steps of a perceptron with dropout and momentum. Returns the losses, and then the weights.
std::vector<Array> trained(Team& team, std::int64_t count, int slices) {
  const Expr x = input<double>("x", {rows, 300});
  const Shared first = shared("first", random_array({300, 700}, 1));
  const Shared second = shared("second", random_array({700, 10}, 2));
  const Shared speed = shared("speed", zeros<double>({300, 700}));
  const Expr hidden = dropout(tanh(matmul(x, first) / 10), 0.25);
  const Expr loss = mean(cross_entropy(matmul(hidden, second), argmax(slice(x, 1, 0, 10), 1)));
  const auto slopes = grad(loss, {first, second});
  const Expr next = speed * 0.9 + slopes[0];
  const auto step = team.function(
      {.inputs = {x},
       .outputs = {loss},
       .updates = {{speed, next}, {first, first - next}, {second, second - slopes[1] / 10}}});
  const Array data = random_array({count + 2, 300}, 3);
  std::vector<Array> results;
  results.reserve(5);
  for (std::int64_t at = 0; at < 3; ++at)
    results.push_back(step({data}, {.batch = Range{at, at + count}, .slices = slices})[0]);
  results.push_back(team.get(first, team.size() - 1));
  results.push_back(team.get(second, 0));
  return results;
}

}  // namespace

TEST_CASE("every plan trains to the one-device answer, and a team to the same bits each time" *
          doctest::skip(has_one_plan)) {
  for (const auto& [count, slices] : {std::pair(1, 1), {5, 2}, {67, 1}}) {
    Team alone = tutti::fork({.workers = 1, .device = DeviceKind::reference});
    const auto want = trained(alone, count, 1);
    for (const auto& [plan, workers] :
         {std::pair("auto", 2), {"auto", 19}, {"shared", 11}, {"replicated", 3}}) {
      INFO(std::string(plan), ": ", count, " rows on ", workers, " workers");
      Team team = team_with_plan(plan, workers);
      Team twin = team_with_plan(plan, workers);
      const auto got = trained(team, count, slices);
      const auto again = trained(twin, count, slices);
      for (std::size_t i = 0; i < want.size(); ++i) {
        CHECK(near(doubles(got[i]), doubles(want[i]), 1e-10));
        CHECK(same(got[i], again[i]));
      }
    }
  }
}

TEST_CASE("a call sees each worker's own copy, and one copy again once they are equal") {
  Team team = team_with_plan("shared", 3);
  const Expr x = input<double>("x", {rows});
  const Shared w = shared("w", scalar(1.0));
  const auto scale = team.function({.inputs = {x}, .outputs = {x * w}});
  const auto step = team.function({.inputs = {x}, .updates = {{w, w + sum(x)}}});
  const Array ones = array<double>({3}, {1, 1, 1});
  step({ones});
  check_near(scale({ones})[0], {4, 4, 4});
  team.set(w, scalar(7.0), 1);
  check_near(scale({ones})[0], {4, 7, 4});
  team.broadcast(w);
  step({ones});
  check_near(team.gather(w), {7, 7, 7});
}

TEST_CASE("equal copies in separate buffers are all still there when a call makes them one") {
  constexpr std::int64_t count = 50'000;
  for (const char* plan : {"replicated", "shared"}) {
    Team team = team_with_plan(plan, 3);
    const Shared a = shared("a", ones<float>({count}));
    const Shared b = shared("b", ones<float>({count}));
    const auto step = team.function({.outputs = {a + 1}, .updates = {{a, b + 1}, {b, a + 5}}});
    team.broadcast({a, b});
    CHECK(doubles(step()[0]) == Doubles(count, 2));
    CHECK(doubles(team.get(a, 2)) == Doubles(count, 2));
    CHECK(doubles(team.get(b, 1)) == Doubles(count, 6));
  }
}

TEST_CASE("a shared matmul over no terms gives zeros") {
  Team team = team_with_plan("shared", 7);
  const Dim depth("depth");
  const Expr x = input<float>("x", {rows, depth});
  const Expr w = input<float>("w", {depth, 400});
  const auto f = team.function({.inputs = {x, w}, .outputs = {sum(matmul(x, w))}});
  check_near(f({ones<float>({2, 1}), ones<float>({1, 400})})[0], {800});
  check_near(f({ones<float>({2, 0}), ones<float>({0, 400})})[0], {0});
}

TEST_CASE("a plan that does not exist is refused") {
  CHECK_REFUSED(team_with_plan("fast", 2), "TUTTI_PLAN must be auto, replicated or shared");
}

}  // namespace tutti::test
