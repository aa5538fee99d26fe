#include "shmem/arena.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <thread>

#include "test/support/checks.hpp"

using namespace tutti::detail;

namespace {

constexpr std::size_t mebibyte = 1 << 20;

bool holds_only(const Block& block, std::size_t bytes, char value) {
  return std::string_view(static_cast<char*>(block.get()), bytes) == std::string(bytes, value);
}

bool succeeds_in_a_child(const std::function<bool()>& check) {
  const int child = ::fork();
  if (child == 0) _exit(check() ? 0 : 1);
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Counts the blocks that were misaligned, not zeroed, or written over by another.
int churn(unsigned seed) {
  struct Held {
    Block block;
    std::size_t bytes = 0;
    char mark = 0;
  };
  std::mt19937 random(seed);
  std::vector<Held> held(40);
  int faults = 0;
  for (int round = 0; round < 1500; ++round) {
    auto& [block, bytes, mark] = held[random() % held.size()];
    faults += block && !holds_only(block, bytes, mark);
    // Some sizes recur, so that kept blocks are used again.
    bytes = random() % 4 == 0 ? 70'001 * (1 + random() % 3) : random() % (1U << random() % 19);
    const bool zeroed = random() % 2 == 0;
    block = zeroed ? Arena::instance().allocate_zeroed(bytes) : Arena::instance().allocate(bytes);
    faults += reinterpret_cast<std::uintptr_t>(block.get()) % 64 != 0;
    faults += zeroed && !holds_only(block, bytes, 0);
    std::memset(block.get(), mark = static_cast<char>(1 + random() % 100), bytes);
  }
  return faults;
}

}  // namespace

TEST_CASE("blocks are aligned, apart, zeroed if asked, and all given back, from any thread") {
  const std::size_t before = Arena::instance().allocated_bytes();
  int faults_there = 0;
  std::thread other([&] { faults_there = churn(1); });
  CHECK(churn(2) == 0);
  other.join();
  CHECK(faults_there == 0);
  CHECK(Arena::instance().allocated_bytes() == before);
}

TEST_CASE("a large block takes memory only when it is touched, and until it is freed") {
  Arena& arena = Arena::instance();
  const std::size_t size = 48 * mebibyte;
  const std::size_t slack = 5 * mebibyte;  // The heap's own writes may each take a huge page.
  const std::size_t before = arena.resident_bytes();
  Block block = arena.allocate_zeroed(size);
  CHECK(arena.resident_bytes() < before + slack);
  CHECK(Arena::pages_of(block).size() == size);
  CHECK(Arena::pages_of(arena.allocate(100)).empty());
  std::memset(block.get(), 1, size);
  CHECK(arena.resident_bytes() >= size);
  block.reset();
  CHECK(arena.resident_bytes() < before + slack);
}

TEST_CASE("a size that no machine has is refused, even one that would wrap when it is rounded") {
  for (const std::size_t bytes : {std::size_t{1} << 50, SIZE_MAX / 2, SIZE_MAX - 4000, SIZE_MAX}) {
    CHECK_REFUSED(Arena::instance().allocate(bytes), "out of memory");
  }
}

TEST_CASE("a child shares the blocks, cannot free them, and allocates from an arena of its own") {
  Block block = Arena::instance().allocate_zeroed(40 * mebibyte);
  CHECK(Arena::instance().contains(block.get()));
  CHECK(!Arena::instance().contains(&block));
  CHECK(succeeds_in_a_child([&] {
    void* inherited = std::memset(block.get(), 7, 10'000);
    block.reset();
    const Block own = Arena::instance().allocate(100);
    return Arena::instance().contains(own.get()) && !Arena::instance().contains(inherited);
  }));
  CHECK(holds_only(block, 10'000, 7));
}
