#include "collectives/shared_memory.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "test/shmem/threads.hpp"

using namespace tutti::detail;
using namespace tutti::test;

namespace {

// The buffers of each rank. Even ranks work in place, rank 1 wants no result, and the rest have a
// second buffer.
template <class T>
struct Buffers {
  T* receiver(int rank) {
    return rank == 1 ? nullptr : (rank % 2 == 0 ? sent : received)[rank].data();
  }
  bool all_hold(const std::vector<T>& wanted) {
    for (int rank = 0; rank < std::ssize(sent); ++rank) {
      if (rank != 1 && !std::equal(wanted.begin(), wanted.end(), receiver(rank))) return false;
    }
    return true;
  }

  std::vector<std::vector<T>> sent, received;
};

// Reduces more items than one round takes, with lengths on both sides of a cache line and of a
// block.
template <class T>
void check_reductions(Threads& team, std::mt19937& random) {
  constexpr std::array ops{ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min};
  constexpr std::array lengths{0, 1, 7, 8, 17, 100, 1, 3, 2, 5, 4200};
  const int size = team.control().size();
  std::vector<Buffers<T>> buffers(RankState::most_published + 5);
  std::vector<std::vector<T>> wanted(buffers.size());
  std::vector<std::vector<ReduceItem>> items(size);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const ReduceOp op = ops[i % ops.size()];
    const bool average = std::is_floating_point_v<T> && i % 8 == 0;
    const int length = lengths[i % lengths.size()];
    buffers[i].sent = buffers[i].received = std::vector(size, std::vector<T>(length));
    for (int at = 0; at < length; ++at) {
      T total{};
      for (int rank = 0; rank < size; ++rank) {  // In rank order, so the bits must agree.
        const T term = buffers[i].sent[rank][at] =
            static_cast<T>(static_cast<int>(random() % 99) - 49) / 3;
        const std::array<T, 4> reduced{total + term, total * term, std::max(total, term),
                                       std::min(total, term)};
        total = rank == 0 ? term : reduced[i % ops.size()];
      }
      wanted[i].push_back(average ? total / static_cast<T>(size) : total);
    }
    for (int rank = 0; rank < size; ++rank) {
      items[rank].push_back({buffers[i].sent[rank].data(), buffers[i].receiver(rank), length,
                             tutti::dtype_of<T>(), op, average});
    }
  }
  REQUIRE(team.run([&](Mailbox& mailbox) {
    open_shared_memory_communicator(mailbox)->reduce(items[mailbox.rank()]);
  }));
  for (std::size_t i = 0; i < buffers.size(); ++i)
    CHECK_MESSAGE(buffers[i].all_hold(wanted[i]), "item ", i);
}

}  // namespace

TEST_CASE("reductions give every receiver the bits of a plain loop") {
  std::mt19937 random(1);
  for (const int size : {1, 2, 3, 5}) {
    Threads team(size, spin_policies[size % 2]);
    check_reductions<float>(team, random);
    check_reductions<double>(team, random);
    check_reductions<std::int32_t>(team, random);
    check_reductions<std::int64_t>(team, random);
  }
}

TEST_CASE("NaN on any rank reaches the maximum and the minimum") {
  Threads team(3, {});
  std::vector<std::vector<float>> values{{NAN, 1, 1}, {2, NAN, 2}, {3, 3, NAN}};
  for (const ReduceOp op : {ReduceOp::max, ReduceOp::min}) {
    std::vector<float> result(3);
    team.run([&](Mailbox& mailbox) {
      const ReduceItem item{values[mailbox.rank()].data(),
                            mailbox.rank() == 0 ? result.data() : nullptr, 3, tutti::DType::f32,
                            op};
      open_shared_memory_communicator(mailbox)->reduce({&item, 1});
    });
    CHECK(std::ranges::all_of(result, [](float value) { return std::isnan(value); }));
  }
}

TEST_CASE("gathers join uneven parts, also right after a command that failed or lost a rank") {
  constexpr int size = 4;
  std::mt19937 random(2);
  for (const SpinPolicy spin_policy : spin_policies) {
    Threads team(size, spin_policy);
    for (int round = 0; round < 60; ++round) {
      std::vector<std::size_t> bytes(size);
      std::vector<std::size_t> offsets(size);
      std::vector<char> wanted;
      for (int rank = 0; rank < size; ++rank) {
        offsets[rank] = wanted.size();
        bytes[rank] = random() % 3 * (random() % 200);
        wanted.insert(wanted.end(), bytes[rank], static_cast<char>('a' + rank));
      }
      Buffers<char> buffers;
      buffers.sent = buffers.received = std::vector(size, std::vector<char>(wanted.size()));
      const auto gather = [&](Mailbox& mailbox) {
        const int rank = mailbox.rank();
        char* own = buffers.sent[rank].data() + offsets[rank];
        std::fill_n(own, bytes[rank], 'a' + rank);
        const GatherItem item{own, buffers.receiver(rank), bytes};
        open_shared_memory_communicator(mailbox)->gather({&item, 1});
      };

      const int culprit = round % size;
      const bool dies = culprit != 0 && round % 3 == 0;
      CHECK(team.run([&](Mailbox& mailbox) {
        gather(mailbox);
        if (mailbox.rank() == culprit && dies) throw Threads::Death{};
        if (mailbox.rank() == culprit) throw std::runtime_error("no");
        gather(mailbox);
      }) == !dies);
      if (dies) team.replace_lost();

      buffers.sent = buffers.received = std::vector(size, std::vector<char>(wanted.size()));
      CHECK(team.run(gather));
      CHECK(buffers.all_hold(wanted));
    }
  }
}
