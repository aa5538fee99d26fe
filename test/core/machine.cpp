// The limits on cores and memory, read from mock copies of /proc and /sys.
#include "core/machine.hpp"

#include <sched.h>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

using tutti::detail::allowed_cores;
using tutti::detail::available_memory;
using tutti::detail::move_to_core;
using tutti::detail::usable_cores;
using tutti::test::Scratch;

TEST_CASE("moving to a core leaves the thread's affinity as it was") {
  const std::vector<int> cores = allowed_cores();
  REQUIRE(!cores.empty());
  CHECK(move_to_core([&](int core) { return core == cores.back(); }));
  CHECK(allowed_cores() == cores);
  CHECK(!move_to_core([](int) { return false; }));
}

TEST_CASE("cores follow the affinity mask") {
  const Scratch root;
  cpu_set_t all;
  REQUIRE(sched_getaffinity(0, sizeof all, &all) == 0);
  CHECK(usable_cores(root.path()) == CPU_COUNT(&all));
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
  CHECK(usable_cores(root.path()) == 1);
  REQUIRE(sched_setaffinity(0, sizeof all, &all) == 0);
}

TEST_CASE("cores follow the tightest quota, rounded down but never to none") {
  const Scratch root;
  const int unlimited = usable_cores(root.path());
  SUBCASE("cgroup v2") {
    root.write("proc/self/cgroup", "0::/outer/inner\n");
    root.write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    CHECK(usable_cores(root.path()) == unlimited);
    root.write("sys/fs/cgroup/outer/cpu.max", "190000 100000\n");
    CHECK(tutti::detail::core_limits(root.path()).quota == 1.9);
    CHECK(usable_cores(root.path()) == 1);
    root.write("sys/fs/cgroup/outer/cpu.max", "1000 100000\n");
    CHECK(usable_cores(root.path()) == 1);
  }
  SUBCASE("cgroup v1, in a container that sees only its own group") {
    root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    CHECK(usable_cores(root.path()) == unlimited);
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    CHECK(usable_cores(root.path()) == 1);
  }
}

TEST_CASE("memory is the least that the machine and any control group have left") {
  const Scratch root;
  root.write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 1 kB\nMemAvailable:   1000 kB\n");
  CHECK(available_memory(root.path()) == 1024000);
  SUBCASE("cgroup v2") {
    root.write("proc/self/cgroup", "0::/job/step\n");
    root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
    CHECK(available_memory(root.path()) == 1024000);
    root.write("sys/fs/cgroup/job/memory.max", "5000\n");
    root.write("sys/fs/cgroup/job/memory.current", "6000\n");
    CHECK(available_memory(root.path()) == 0);
    root.write("sys/fs/cgroup/job/memory.stat", "anon 9\ninactive_file 2000\nactive_file 500\n");
    CHECK(available_memory(root.path()) == 1500);
    root.write("sys/fs/cgroup/job/memory.stat", "active_file 500\nslab_reclaimable 4000\n");
    CHECK(available_memory(root.path()) == 3500);
    root.write("sys/fs/cgroup/job/step/memory.high", "700\n");
    CHECK(available_memory(root.path()) == 700);
  }
  SUBCASE("ZFS") {
    root.write("proc/spl/kstat/zfs/arcstats",
               "name type data\nc_min 4 100\nsize 4 900\nl2_size 4 7\n");
    CHECK(available_memory(root.path()) == 1024800);
  }
  SUBCASE("no overcommit") {
    root.write("proc/meminfo",
               "MemAvailable: 1000 kB\nCommitLimit: 600 kB\nCommitted_AS: 500 kB\n");
    CHECK(available_memory(root.path()) == 1024000);
    root.write("proc/sys/vm/overcommit_memory", "2\n");
    CHECK(available_memory(root.path()) == 102400);
  }
  SUBCASE("cgroup v1") {
    root.write("proc/self/cgroup", "7:memory:/job\n");
    root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(available_memory(root.path()) == 1024000);
    root.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "5000\n");
    root.write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "3000\n");
    root.write("sys/fs/cgroup/memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 40\n");
    CHECK(available_memory(root.path()) == 2040);
    CHECK(tutti::detail::memory_limit(root.path()) == std::size_t{5000});
  }
}
