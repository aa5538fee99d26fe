// Sizes at and beyond what docs/faults.md allows.
#include <algorithm>
#include <cmath>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

TEST_CASE("what is beyond a limit is refused") {
  CHECK_REFUSED(team_of(1025), "1024 workers");
  CHECK_REFUSED(team_of(-1), "1024 workers");
  CHECK_REFUSED(Job(2, 0ms), "timeout must be positive");
  CHECK(zeros<float>(Shape(16, 1)).size() == 1);
  CHECK_REFUSED(zeros<float>(Shape(17, 1)), "16 axes");
  CHECK_REFUSED(input<float>("x", std::vector<Dim>(17, 1)), "16 axes");
  const Dim n("n");
  CHECK_REFUSED(n * n * n * n * n * n * n, "6 names");

  Job job(2, std::chrono::milliseconds::max());
  CHECK_REFUSED(kernel("late", [](KernelCall&) {}), "too late");
  CHECK(job.step({zeros<std::int32_t>({5})}, {.slices = INT32_MAX})[0].item<int>() == 5);
  CHECK(job.call(Fault::dawdles, 1) == 2);

  const Expr x = input<float>("x", {rows});
  const Array values = array<float>({4}, {1, 2, 3, 4});
  const auto least_after = [&](int passes, const auto& centre, int slices) {
    Expr centred = x;
    for (int pass = 1; pass < passes; ++pass) centred = centred - centre(centred);
    return job.team.function({.inputs = {x}, .outputs = {min(centred)}})({values},
                                                                         {.slices = slices})[0];
  };
  const auto average = [](const Expr& value) { return mean(value); };
  const auto largest = [](const Expr& value) { return max(value); };
  check_near(least_after(5, average, 1), {-1.5});
  check_near(least_after(4, average, 2), {-1.5});
  CHECK_REFUSED(least_after(5, average, 2), "Sync::average");
  check_near(least_after(32, largest, 2), {-3});
  CHECK_REFUSED(least_after(33, largest, 2), "the limit is 32");
}

TEST_CASE("a graph of more than 1,000,000 ops is refused before any pass runs" * only_on_cpu() *
          doctest::skip(std::getenv("TUTTI_TEST_CHAIN_OPS") != nullptr)) {
  Team team = team_of(1);
  const Expr x = input<float>("x", {});
  Expr y = x;
  for (int i = 0; i < 1'000'000; ++i) y = sin(y);
  CHECK_REFUSED(team.function({.inputs = {x}, .outputs = {y}}), "at most 1000000 ops");
  CHECK_REFUSED(grad(y, x), (here() + ": grad: a graph may have at most").c_str());
}

TEST_CASE("a chain of 100,000 ops is built, differentiated, run and freed with no deep stack" *
          only_on_cpu()) {
  const int ops = count_from("TUTTI_TEST_CHAIN_OPS", 100'000);
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  Expr y = x;
  for (int i = 0; i < ops; i += 2) y = sin(y) * 1.00001;
  const Function f = team.function({.inputs = {x}, .outputs = {y, grad(sum(y), x)}});
  const auto results = f({array<double>({2}, {0.5, 0.5})});

  double value = 0.5;
  double slope = 1;
  for (int i = 0; i < ops; i += 2) {
    slope *= std::cos(value) * 1.00001;
    value = std::sin(value) * 1.00001;
  }
  for (const double got : doubles(results[0]))
    CHECK(got / value == doctest::Approx(1).epsilon(1e-8));
  for (const double got : doubles(results[1]))
    CHECK(got / slope == doctest::Approx(1).epsilon(1e-8));
}

TEST_CASE("64 workers give right answers, and survive a loss" * only_on_cpu()) {
  Team team = team_of(64);
  const Shared total = shared("total", zeros<double>({3}));
  const Expr x = input<double>("x", {rows, 3});
  const Function f = team.function(
      {.inputs = {x}, .outputs = {x - max(x)}, .updates = {{total, total + sum(x, 0)}}});
  std::vector<double> totals(3);
  for (const int length : {1, 63, 64, 1000}) {
    std::vector<double> values(3 * length);
    std::vector<double> shifted(values.size());
    for (int i = 0; i < 3 * length; ++i) {
      totals[i % 3] += values[i] = i;
      shifted[i] = i - (3 * length - 1);
    }
    CHECK(doubles(f({array({length, 3}, values)})[0]) == shifted);
    CHECK(doubles(team.get(total, 63)) == totals);
    kill(team.pids()[1 + length % 63], SIGKILL);
    team.restart();
  }
}

TEST_CASE("an idle team uses no CPU") {
  Job job;
  job.call();
  const std::vector<int> pids{job.team.pids()[1], job.team.pids()[2],
                              parent_of(job.team.pids()[1])};
  // A process that stays asleep is never switched to. The supervisor looks up every five seconds.
  const auto switches = [&] {
    std::int64_t total = 0;
    for (const int pid : pids) {
      total += proc_number(pid, "status", "voluntary_ctxt_switches:") +
               proc_number(pid, "status", "nonvoluntary_ctxt_switches:");
    }
    return total;
  };
  const auto asleep = [&] {
    return std::ranges::all_of(pids, [](int pid) { return state_of(pid) == 'S'; });
  };
  REQUIRE(eventually(asleep));
  const std::int64_t before = switches();
  std::this_thread::sleep_for(1s);
  CHECK(switches() - before <= 2);
  CHECK(eventually(asleep));
}
