// Collectives over subgroups of the team, and point-to-point messages between its ranks.
#include <doctest/doctest.h>

#include <algorithm>
#include <deque>
#include <random>

#include "collectives/shared_memory.hpp"
#include "test/shmem/threads.hpp"

using namespace tutti::detail;
using namespace tutti::test;

namespace {

// Random calls in one global order. Each has a few messages, and so involves a few ranks.
class Traffic {
 public:
  Traffic(int size, std::mt19937& random) : calls_(size, std::vector<Call>(20)) {
    for (std::size_t call = 0; call < calls_[0].size(); ++call) {
      for (auto left = random() % 8; left > 0; --left) {
        const auto from = static_cast<int>(random() % size);
        const auto to = static_cast<int>(random() % size);
        const std::size_t bytes = random() % 3 * (random() % 500);
        const auto& sent = sent_.emplace_back(bytes, static_cast<char>(1 + random() % 100));
        calls_[from][call].sends.push_back({to, sent.data(), bytes});
        calls_[to][call].receives.push_back({from, received_.emplace_back(bytes).data(), bytes});
      }
    }
  }

  void run(Mailbox& mailbox, const std::function<void(int)>& before_call = [](int) {}) const {
    const auto communicator = open_shared_memory_communicator(mailbox);
    for (int at = 0; const auto& [sends, receives] : calls_[mailbox.rank()]) {
      before_call(at++);
      communicator->transfer(sends, receives);
    }
  }
  bool arrived() const { return sent_ == received_; }

 private:
  struct Call {
    std::vector<SendItem> sends;
    std::vector<ReceiveItem> receives;
  };
  std::vector<std::vector<Call>> calls_;  // By rank.
  std::deque<std::vector<char>> sent_, received_;
};

}  // namespace

TEST_CASE("messages arrive in order, also right after a command that failed or lost a rank") {
  constexpr int size = 4;
  std::mt19937 random(3);
  for (const SpinPolicy spin_policy : spin_policies) {
    Threads team(size, spin_policy);
    for (int round = 0; round < 24; ++round) {
      const int culprit = round % size;
      const bool dies = culprit != 0 && round % 3 == 0;
      const Traffic spoilt(size, random);
      CHECK(team.run([&](Mailbox& mailbox) {
        spoilt.run(mailbox, [&](int call) {
          if (mailbox.rank() != culprit || call != round / 2) return;
          if (dies) throw Threads::Death{};
          throw std::runtime_error("no");
        });
      }) == !dies);
      if (dies) team.replace_lost();

      const Traffic traffic(size, random);
      CHECK(team.run([&](Mailbox& mailbox) { traffic.run(mailbox); }));
      CHECK(traffic.arrived());
    }
  }
}

TEST_CASE("a message of the wrong size is an error") {
  Threads team(2, {});
  std::array<char, 8> sent{};
  std::array<char, 4> received{};
  team.run([&](Mailbox& mailbox) {
    const auto communicator = open_shared_memory_communicator(mailbox);
    if (mailbox.rank() == 0) communicator->transfer(std::array{SendItem{1, sent.data(), 8}}, {});
    if (mailbox.rank() == 1)
      communicator->transfer({}, std::array{ReceiveItem{0, received.data(), 4}});
  });
  CHECK(std::string(team.control()[1].error.data()) == "rank 0 sent 8 bytes where 4 were due");
}

TEST_CASE("the columns and the rows of a grid of ranks are groups, each at its own pace") {
  for (const SpinPolicy spin_policy : spin_policies) {
    Threads team(6, spin_policy);
    std::array<std::int32_t, 6> values{1, 2, 3, 40, 50, 60};
    std::array<std::array<std::int32_t, 3>, 6> rows{};
    std::array<std::int32_t, 6> totals{};
    CHECK(team.run([&](Mailbox& mailbox) {
      const int rank = mailbox.rank();
      const auto communicator = open_shared_memory_communicator(mailbox);
      ReduceItem sum{&values[rank], &values[rank], 1, tutti::DType::i32, ReduceOp::sum};
      for (int turn = 0; turn <= rank % 3; ++turn)
        communicator->reduce({&sum, 1}, {rank % 3, 3, 2});
      const std::array<std::size_t, 3> bytes{4, 4, 4};
      const GatherItem row{&values[rank], rows[rank].data(), bytes};
      communicator->gather({&row, 1}, {rank / 3 * 3, 1, 3});
      sum.receive = &totals[rank];
      communicator->reduce({&sum, 1});
    }));
    for (const auto& row : rows) CHECK(row == std::array{41, 2 * 52, 4 * 63});
    CHECK(std::ranges::count(totals, 2 * (41 + 2 * 52 + 4 * 63)) == 6);
  }
}

TEST_CASE("a rank that names a part of a reduction gets that, and keeps the rest") {
  Threads team(2, {});
  std::array<std::array<float, 5>, 2> values{{{1, 2, 3, 4, 5}, {11, 22, 33, 44, 55}}};
  team.run([&](Mailbox& mailbox) {
    float* own = values[mailbox.rank()].data();
    const ReduceItem item{
        own, own, 5, tutti::DType::f32, ReduceOp::sum, true, share_of(5, 2, mailbox.rank())};
    open_shared_memory_communicator(mailbox)->reduce({&item, 1});
  });
  CHECK(values[0] == std::array<float, 5>{6, 12, 18, 4, 5});
  CHECK(values[1] == std::array<float, 5>{11, 22, 33, 24, 30});
}

TEST_CASE("along a chain of messages, the blame goes to the rank that is not waiting for one") {
  std::atomic<bool> seen = false;
  ControlBlock* control = nullptr;
  Threads team(4, {}, [&](Clock::duration /*waited*/) {
    if (seen || !(*control)[1].finished() || !(*control)[3].blocked()) return;
    CHECK(control->any_rank_blocked());
    CHECK(control->find_straggler() == 2);
    seen = true;
  });
  control = &team.control();
  std::array<char, 4> tokens{'t'};
  CHECK(team.run([&](Mailbox& mailbox) {
    const int rank = mailbox.rank();
    const auto communicator = open_shared_memory_communicator(mailbox);
    const ReceiveItem before{(rank + 3) % 4, &tokens[rank], 1};
    if (rank != 0) communicator->transfer({}, {&before, 1});
    while (rank == 2 && !seen) std::this_thread::sleep_for(Mailbox::tick / 10);
    communicator->transfer(std::array{SendItem{(rank + 1) % 4, &tokens[rank], 1}}, {});
    if (rank == 0) communicator->transfer({}, {&before, 1});
  }));
  CHECK(tokens[3] == 't');
}
