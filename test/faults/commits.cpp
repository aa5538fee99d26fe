// Workers are killed during a call that spends most of its time overwriting variables. Under mpirun
// every host runs this too.
#include <random>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

constexpr std::int64_t entries = 2048;
constexpr std::int64_t width = 67;

// All values are whole numbers, so plain loops give their bits.
class Overwriter {
 public:
  Overwriter() {
    const Expr ids = input<std::int64_t>("ids", {rows});
    const auto slope = [&](const Shared& table) { return grad(sum(take(table, ids, 0)), table); };
    const Expr next = speed_ + 1;
    step_ = team.function({.inputs = {ids},
                           .updates = {{speed_, next},
                                       {place_, place_ + next},
                                       {sparse_, sparse_ + slope(sparse_)},
                                       {drifting_, drifting_ + 1 + slope(drifting_)},
                                       {calls_, calls_ + 1}}});
  }

  void call() {
    Array ids = zeros<std::int64_t>({40});
    for (std::int64_t i = 0; std::int64_t& id : ids.values<std::int64_t>())
      id = (done_ * 131 + i++ / 2 * 103) % entries;
    step_({ids});
    ++done_;
    for (const std::int64_t id : ids.values<std::int64_t>()) ++lookups_[id];
  }

  void check() {
    const auto done = static_cast<double>(done_);
    const auto is_all = [&](const Shared& variable, int rank, auto of_row) {
      const Array value = team.get(variable, rank);
      for (std::int64_t at = 0; const double element : value.values<double>()) {
        if (element != of_row(at++ / width)) return false;
      }
      return true;
    };
    for (int rank = 0; rank < team.size(); ++rank) {
      CAPTURE(rank);
      REQUIRE(team.get(calls_, rank).item<double>() == done);
      REQUIRE(is_all(speed_, rank, [&](auto) { return done; }));
      REQUIRE(is_all(place_, rank, [&](auto) { return done * (done + 1) / 2; }));
      REQUIRE(is_all(sparse_, rank, [&](auto row) { return lookups_[row]; }));
      REQUIRE(is_all(drifting_, rank, [&](auto row) { return lookups_[row] + done; }));
    }
  }

  Team team = tutti::fork({.workers = launched_hosts() > 1 ? 2 : 3, .device = device()});

 private:
  static Shared table(const char* name) { return shared(name, zeros<double>({entries, width})); }

  Shared speed_ = table("speed"), place_ = table("place");
  Shared sparse_ = table("sparse"), drifting_ = table("drifting");
  Shared calls_ = shared("calls", scalar(0.0));
  Function step_;
  std::int64_t done_ = 0;
  Doubles lookups_ = Doubles(entries);
};

}  // namespace

TEST_CASE("chaos: a kill leaves all variables from before a call, or all from after it") {
  const int rounds = count_from("TUTTI_TEST_CHAOS_ROUNDS", device() == DeviceKind::cuda ? 4 : 60);
  std::mt19937 random(3);
  Overwriter job;
  for (int round = 0; round < rounds; ++round) {
    CAPTURE(round);
    for (int call = 0; call < 2; ++call) job.call();  // The new worker prepares its launches.
    const auto victims = job.team.pids();
    const int victim = victims[1 + random() % (victims.size() - 1)];
    const std::chrono::microseconds delay(random() % 1500);
    const std::jthread killer([&] {
      std::this_thread::sleep_for(delay);
      if (job.team.host() == round % job.team.hosts()) kill(victim, SIGKILL);
    });
    const auto keep_calling = [&] {
      for (const auto end = Clock::now() + 60s; Clock::now() < end;) job.call();
    };
    REQUIRE_THROWS_AS(keep_calling(), WorkerLost);
    job.team.restart();
    job.check();
  }
}

}  // namespace tutti::test
