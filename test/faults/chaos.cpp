// Random workers are killed or stopped at random moments of a training loop.
#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

constexpr int workers = 4;
constexpr int rows_each = 2;
constexpr int width = 3000;

const Task add_rank = task("add rank", [](Worker& worker, std::string_view /*argument*/) {
  worker.set("own", scalar(worker.get("own").item<double>() + worker.rank()));
  return std::string();
});

// A training loop in whole numbers, with a plain model of the values that its variables must have.
class Training {
 public:
  Training() {
    for (int i = 0; i < data_.size(); ++i)
      data_.values<double>()[i] = feature(i / width, i % width);
    const Expr x = input<double>("x", {rows, width});
    const Expr gradient = grad(sum(matmul(x, weights_)), weights_);
    step_ = team.function({.inputs = {x},
                           .outputs = {mean(x)},
                           .updates = {{weights_, weights_ - gradient}, {visits_, visits_ + 1}}});
    local_step_ = team.function({.inputs = {x}, .updates = {{own_, own_ + max(x), Scope::worker}}});
  }

  void advance(std::mt19937& random) {
    const unsigned choice = random() % 10;
    if (choice == 0) {
      team.all_reduce(own_, Reduce::min);
      own_by_rank_.assign(workers, std::ranges::min(own_by_rank_));
    } else if (choice == 1) {
      team.run(add_rank);
      for (int rank = 0; rank < workers; ++rank) own_by_rank_[rank] += rank;
    } else if (choice == 2) {
      local_step_({data_});
      for (int rank = 0; rank < workers; ++rank)
        own_by_rank_[rank] += feature(rows_each * (rank + 1) - 1, 6);
    } else {
      step_({data_}, {.slices = 1 + static_cast<int>(choice % 2)});
      ++steps;
    }
  }

  void check() {
    std::vector<double> weights(width);
    for (int i = 0; i < data_.size(); ++i)
      weights[i % width] -= steps * feature(i / width, i % width);
    for (int rank = 0; rank < workers; ++rank) {
      REQUIRE(doubles(team.get(weights_, rank)) == weights);  // Any copy can replace a lost one.
      check_or_set(visits_, rank,
                   array<double>({rows_each}, std::vector<double>(rows_each, steps)));
      check_or_set(own_, rank, scalar(own_by_rank_[rank]));
    }
  }

  // A stopped worker shows only by the timeout. If a busy machine sets it off too, all the better.
  Team team = tutti::fork({.workers = workers,
                           .device = device(),
                           .timeout = device() == DeviceKind::cuda ? 4000ms : 100ms});
  int steps = 0;
  int values_lost = 0;

 private:
  static double feature(int row, int column) { return row + column % 7; }

  void check_or_set(const Shared& variable, int rank, const Array& implied) {
    try {
      REQUIRE(same(team.get(variable, rank), implied));
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error& error) {
      REQUIRE(device() == DeviceKind::cuda);  // On the CPU, values outlive their worker.
      CHECK_HAS(error.what(), "was lost");
      team.set(variable, implied, rank);
      ++values_lost;
    }
  }

  Array data_ = team.data<double>({workers * rows_each, width});
  Shared weights_ = shared("weights", zeros<double>({width}));
  Shared visits_ = shared("visits", zeros<double>({workers * rows_each}), {rows});
  Shared own_ = shared("own", scalar(0.0));
  Function step_;
  Function local_step_;
  std::vector<double> own_by_rank_ = std::vector<double>(workers);
};

struct Strike {
  int pid;
  int signal;
  std::chrono::microseconds after;
};

// A second strike tends to fall into the recovery from the first.
std::vector<Strike> draw_strikes(const Team& team, std::mt19937& random) {
  constexpr std::array signals{SIGKILL, SIGKILL, SIGSEGV, SIGSTOP};
  std::vector<Strike> strikes(random() % 3 == 0 ? 2 : 1);
  for (Strike& strike : strikes) {
    strike = {team.pids()[1 + random() % (workers - 1)], signals[random() % signals.size()],
              std::chrono::microseconds(random() % 4000)};
  }
  return strikes;
}

}  // namespace

TEST_CASE("chaos: after each restart, every variable is what the finished calls imply, or lost") {
  const int rounds = count_from("TUTTI_TEST_CHAOS_ROUNDS", device() == DeviceKind::cuda ? 6 : 40);
  std::mt19937 strike_random(1);
  std::mt19937 work_random(2);
  Training training;
  int losses = 0;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    const std::vector<Strike> strikes = draw_strikes(training.team, strike_random);
    const std::jthread striker([&] {
      for (const auto& [pid, signal, after] : strikes) {
        std::this_thread::sleep_for(after);
        kill(pid, signal);
      }
    });
    const auto in_team = [&](const Strike& strike) {
      return std::ranges::count(training.team.pids(), strike.pid) != 0;
    };
    const auto deadline = Clock::now() + 60s;
    for (bool broken = false; broken || std::ranges::any_of(strikes, in_team);) {
      if (Clock::now() > deadline) FAIL("a loss went unnoticed");
      try {
        if (std::exchange(broken, false)) {
          training.team.restart();
          training.check();
        }
        training.advance(work_random);
      } catch (const WorkerLost&) {
        broken = true;
        ++losses;
      }
    }
  }
  CHECK(losses >= rounds);
  CHECK(training.steps > 0);
  MESSAGE(rounds, " rounds, ", losses, " losses, ", training.steps, " finished steps, ",
          training.values_lost, " values marked lost");
}
