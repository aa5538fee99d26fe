#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "test/shmem/threads.hpp"

using namespace tutti::detail;
using namespace tutti::test;

TEST_CASE("no rank passes a barrier early, whatever became of the commands before") {
  enum { succeeds, fails, dies };
  constexpr int steps = 4;
  for (const SpinPolicy spin_policy : spin_policies) {
    for (const int size : {1, 2, 5, 19}) {  // The last has several groups.
      Threads team(size, spin_policy);
      std::mt19937 random(size);
      std::vector<int> cells(size);  // Not atomic: only the protocol orders their use.
      std::atomic<int> stale = 0;
      for (int command = 0; command < (size > 8 ? 30 : 150); ++command) {
        const auto culprit = static_cast<int>(random() % size);
        const auto outcome = static_cast<int>(random() % (culprit == 0 ? 2 : 3));
        const auto at = static_cast<int>(random() % steps);
        std::vector<int> reached(size);
        const bool whole = team.run([&](Mailbox& mailbox) {
          const int rank = mailbox.rank();
          for (int& step = reached[rank]; step < steps; ++step) {
            const int stamp = cells[rank] = command * steps + step;
            if (rank == culprit && step == at && outcome == fails) throw std::runtime_error("no");
            if (rank == culprit && step == at && outcome == dies) throw Threads::Death{};
            mailbox.barrier();
            stale += std::ranges::count(cells, stamp) != size;
            mailbox.barrier();
          }
        });
        REQUIRE(whole == (outcome != dies));
        REQUIRE(team.control().lost() == (whole ? -1 : culprit));
        if (!whole) team.replace_lost();
        for (int rank = 0; rank < size; ++rank) {
          REQUIRE(team.control()[rank].failed == (outcome == fails && rank == culprit));
          REQUIRE((outcome == succeeds ? reached[rank] == steps : reached[rank] <= at));
        }
      }
      CHECK(stale == 0);
    }
  }
}

TEST_CASE("a command may involve only the first ranks, and another number each time") {
  Threads team(19, {});
  std::mt19937 random(1);
  for (int command = 0; command < 60; ++command) {
    const int ranks = 1 + static_cast<int>(random() % 19);
    std::vector<int> cells(19);
    std::atomic<int> informed = 0;
    const auto work = [&](Mailbox& mailbox) {
      cells[mailbox.rank()] = 1;
      mailbox.barrier(ranks);
      informed += std::ranges::count(cells, 1) == ranks;
    };
    REQUIRE(team.run(work, ranks));
    CHECK(informed == ranks);
  }
}

TEST_CASE("an abort reaches a rank that is between barriers, and errors are cut to fit") {
  Threads team(3, {});
  CHECK(team.run([](Mailbox& mailbox) {
    if (mailbox.rank() != 0)
      throw std::runtime_error(std::string(mailbox.rank() == 1 ? 5 : 20000, 'e'));
    for (;; std::this_thread::yield()) mailbox.check();
  }));
  CHECK(!team.control()[0].failed);
  CHECK(std::string(team.control()[1].error.data()) == "eeeee");
  CHECK(std::string(team.control()[2].error.data()) == std::string(8191, 'e'));
}

TEST_CASE("a long wait is watched, and the control block shows who is behind and in what") {
  for (const bool at_barrier : {false, true}) {
    std::atomic<bool> seen = false;
    ControlBlock* control = nullptr;
    Threads team(4, {}, [&](Clock::duration waited) {
      const auto blocked = [&](int rank) {
        return (*control)[rank].finished() || (*control)[rank].waiting;
      };
      if (seen || !blocked(1) || !blocked(3) || (*control)[2].activity.get().empty()) return;
      CHECK(waited >= Mailbox::tick / 2);
      CHECK(control->any_rank_blocked());
      CHECK(control->find_straggler() == 2);
      CHECK((*control)[2].busy());
      seen = true;
    });
    control = &team.control();
    const std::uint64_t before = control->progress();
    CHECK(team.run([&](Mailbox& mailbox) {
      mailbox.rank_state().activity.set(Activity::pack(std::string(200, 'a')));
      while (mailbox.rank() == 2 && !seen) std::this_thread::sleep_for(Mailbox::tick / 10);
      if (at_barrier) mailbox.barrier();
    }));
    CHECK((*control)[2].activity.get() == std::string(127, 'a'));
    CHECK(!control->any_rank_blocked());
    CHECK(control->progress() != before);
  }
}
