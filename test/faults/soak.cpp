// Long runs, after which no process may hold more than it did once it had warmed up.
#include <malloc.h>

#include <random>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

struct Holding {
  explicit Holding(int pid)
      : private_kib(proc_number(pid, "status", "RssAnon:")),
        shared_kib(proc_number(pid, "status", "RssShmem:")),
        descriptors(descriptors_of(pid)) {}

  std::int64_t private_kib, shared_kib;
  int descriptors;
};

std::int64_t heap_in_use_kib() {
#if __GLIBC_PREREQ(2, 33)
  const auto heap = mallinfo2();
#else
  const auto heap = mallinfo();
#endif
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd) / 1024;
}

void check_flat(const std::vector<int>& pids, int warm_up, int count,
                const std::function<bool()>& gives_right_answer) {
  int wrong = 0;
  for (int i = 0; i < warm_up; ++i) wrong += !gives_right_answer();
  const std::vector<Holding> before(pids.begin(), pids.end());
  const std::int64_t heap_before = heap_in_use_kib();
  for (int i = 0; i < count; ++i) wrong += !gives_right_answer();
  CHECK(wrong == 0);

  constexpr int slack_kib = 1024;  // Caches fill up and are emptied.
  // The master's heap also has gaps between arrays of every size. They level off near 2 MiB.
  constexpr int gaps_kib = 3072;
  CHECK(heap_in_use_kib() < heap_before + slack_kib);
  MESSAGE("after ", count, ": the master's heap in use ", heap_before, " -> ", heap_in_use_kib(),
          " KiB");
  for (std::size_t i = 0; i < pids.size(); ++i) {
    const Holding after(pids[i]);
    MESSAGE("process ", i, ": private ", before[i].private_kib, " -> ", after.private_kib,
            " KiB, shared ", before[i].shared_kib, " -> ", after.shared_kib, " KiB");
    const int allowed_kib = slack_kib + (pids[i] == getpid() ? gaps_kib : 0);
    // AddressSanitizer holds freed memory back, and looks for leaks itself.
    if (!sanitized) CHECK(after.private_kib < before[i].private_kib + allowed_kib);
    CHECK(after.shared_kib < before[i].shared_kib + slack_kib);
    CHECK(after.descriptors == before[i].descriptors);
  }
}

}  // namespace

TEST_CASE("soak: calls with changing shapes" * only_on_cpu()) {
  Team team = team_of(2);
  const Dim width("width");
  const Expr x = input<float>("x", {rows, width});
  const Shared last = shared("last", zeros<float>({1}), {width});
  const Function f = team.function({.inputs = {x},
                                    .outputs = {sum(matmul(transpose(x), x)), x + 1},
                                    .updates = {{last, sum(x, 0)}}});
  std::mt19937 random(1);
  // There are more shapes than any cache has room for.
  check_flat(team.pids(), 3000, count_from("TUTTI_TEST_SOAK_CALLS", 5000), [&] {
    const Shape shape{static_cast<int>(1 + random() % 300), static_cast<int>(1 + random() % 16)};
    const auto results = f({ones<float>(shape)}, {.slices = static_cast<int>(1 + random() % 2)});
    return results[0].item<std::int64_t>() == shape[0] * shape[1] * shape[1] &&
           results[1].values<float>().back() == 2;
  });
}

TEST_CASE("soak: teams come and go") {
  const int supervisor = parent_of(team_of(2).pids()[1]);
  const bool gpu = device() == DeviceKind::cuda;
  check_flat({getpid(), supervisor}, gpu ? 2 : 10,
             count_from("TUTTI_TEST_SOAK_TEAMS", gpu ? 3 : 40), [] {
               std::optional<Job> job(std::in_place);
               const std::vector<int> pids = job->team.pids();
               const bool right = job->call() == 3;
               job.reset();
               return right && state_of(pids[1]) == 'X' && state_of(pids[2]) == 'X';
             });
}
