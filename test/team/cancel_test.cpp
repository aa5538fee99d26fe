// A cancelled call ends early, changes nothing, and leaves the team usable.
#include <algorithm>
#include <numeric>
#include <thread>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

const CancelToken from_kernel;
const Kernel canceller = kernel("canceller", [](KernelCall& call) {
  if (call.rank() == 0) from_kernel.cancel();
});

// Only the last rank is slow, so the master has to notice while it waits.
const Kernel slow_beyond_master = kernel("slow beyond the master", [](KernelCall& call) {
  if (call.rank() > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
});

std::jthread cancelling_soon(const CancelToken& token) {
  return std::jthread([token] {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    token.cancel();
  });
}

}  // namespace

TEST_CASE("a cancelled call changes no variable, and the next one works") {
  const Expr x = input<double>("x", {rows});
  const Array xs = ones<double>({12});
  for (const int workers : {1, 3}) {
    Team team = team_of(workers);
    const Shared total = shared("total", scalar(0.0));
    const Function f = team.function(
        {.inputs = {x},
         .updates = {{total, total + sum(x + canceller({x}, {DType::f64, {rows}}))}}});
    from_kernel.reset();
    CHECK_THROWS_AS(f({xs}, {.slices = 2, .cancel = from_kernel}), Cancelled);
    CHECK_THROWS_AS(f.solo({xs}, {.cancel = from_kernel}), Cancelled);
    CHECK_THROWS_AS(team.function({})({}, {.cancel = from_kernel}), Cancelled);
    CHECK(f.finished_calls() == 0);
    f({xs}, {.cancel = CancelToken()});
    f({xs});
    CHECK(doubles(team.gather(total)) == Doubles(workers, 24));
  }
}

// Uncancelled, each of these would outlast the test's time limit.
TEST_CASE("a cancel reaches a worker that the master waits for") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Function f = team.function(
      {.inputs = {x}, .outputs = {sum(slow_beyond_master({x}, {DType::f64, {rows}}))}});
  const CancelToken token;
  const std::jthread user = cancelling_soon(token);
  CHECK_THROWS_AS(f({ones<double>({200'000})}, {.slices = 100'000, .cancel = token}), Cancelled);
  CHECK(f({ones<double>({2})})[0].item<double>() == 0);
}

TEST_CASE("a cancel ends a call inside one long op") {
  for (const DeviceKind kind : {DeviceKind::cpu, DeviceKind::reference}) {
    Team team = tutti::fork({.workers = 1, .device = kind});
    const Expr images = input<float>("images", {1, 1, 2000, 2000});
    const Expr filter = input<float>("filter", {1, 1, 1000, 1000});
    const Function f =
        team.function({.inputs = {images, filter}, .outputs = {conv2d(images, filter)}});
    const CancelToken token;
    const std::jthread user = cancelling_soon(token);
    CHECK_THROWS_AS(
        f({ones<float>({1, 1, 2000, 2000}), ones<float>({1, 1, 1000, 1000})}, {.cancel = token}),
        Cancelled);
  }
}

TEST_CASE("an op that is cut into runs, so that it can be cancelled, gives every element") {
  Team team = tutti::fork({.workers = 1, .device = DeviceKind::cpu});
  constexpr std::int64_t count = 9'000'001;
  const Expr x = input<float>("x", {count});
  Array xs = zeros<float>({count});
  std::iota(xs.values<float>().begin(), xs.values<float>().end(), 0.0F);
  const Array ys = team.function({.inputs = {x}, .outputs = {x + 1}})({xs})[0];
  CHECK(std::ranges::equal(ys.slice(0, count - 1).values<float>(),
                           xs.slice(1, count).values<float>()));
  CHECK(ys.values<float>().back() == count);
}

}  // namespace tutti::test
