// The parts of multi-host support that can be checked without a launcher.
#include <doctest/doctest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "core/half.hpp"
#include "hosts/init_watchdog.hpp"
#include "hosts/launcher.hpp"
#include "master/cluster/cores.hpp"
#include "master/cluster/device_assignment.hpp"
#include "shmem/topology.hpp"
#include "test/support/checks.hpp"

using namespace tutti::detail;
using tutti::DeviceKind;

TEST_CASE("a group falls into one part for each host that has members") {
  const std::vector<int> starts{0, 3, 4, 10};
  std::vector<Group> parts;
  Topology{starts, 0}.for_each_subgroup({1, 4, 3}, [&](Group part) { parts.push_back(part); });
  CHECK(parts == std::vector<Group>{{1, 4, 1}, {5, 4, 2}});
}

static HostResources with_cores(const std::vector<int>& cores) {
  return {DeviceKind::cpu, 0, static_cast<int>(cores.size()), cores, {}, "a", cores};
}

TEST_CASE("the default team has a worker for each physical core, with neighbours side by side") {
  // Two sockets of four cores. As on many servers, the sockets take turns in the numbers, and the
  // second thread of each core comes after all the first.
  setenv("HWLOC_SYNTHETIC",
         "package:2 [numa] l3:1 core:4 pu:2(indexes=0,8,2,10,4,12,6,14,1,9,3,11,5,13,7,15)", 1);
  std::vector<int> threads(16);
  std::iota(threads.begin(), threads.end(), 0);
  HostResources server = with_cores(threads);
  server.physical_cores = physical_cores(threads);
  const std::vector<int> confined = physical_cores(std::vector{0, 3, 8, 9, 11});
  unsetenv("HWLOC_SYNTHETIC");
  CHECK(confined == std::vector{0, 9, 3});
  CHECK(assign_devices({&server, 1}, 0).starts == std::vector{0, 8});
  CHECK(assign_devices({&server, 1}, 0).home_cores == std::vector{0, 2, 4, 6, 1, 3, 5, 7});
  server.cores = 3;  // A container's quota.
  CHECK(assign_devices({&server, 1}, 0).starts == std::vector{0, 3});
  CHECK(assign_devices({&server, 1}, 0).home_cores.empty());
}

TEST_CASE("processes on one machine share out its cores, unless each is bound to its own") {
  const HostResources first = with_cores({0, 1, 2, 3, 4});
  HostResources elsewhere = first;
  elsewhere.machine = "b";
  const DeviceAssignment shared = assign_devices(std::vector{first, elsewhere, first}, 2);
  CHECK(shared.starts == std::vector{0, 3, 8, 10});
  CHECK(shared.workers_on_cores == 5);

  const HostResources bound = with_cores({5, 6});
  CHECK(assign_devices(std::vector{first, bound}, 0).starts == std::vector{0, 5, 7});
  CHECK(assign_devices(std::vector{bound, bound, bound}, 0).starts == std::vector{0, 1, 2, 3});
}

static HostResources with_gpus(std::vector<std::string> uuids) {
  HostResources resources{DeviceKind::cuda, 0, 64, {}, {}, "a", {}, std::move(uuids)};
  resources.libraries.nccl.path = "/lib/libnccl.so.2";
  resources.libraries.nccl.version = "2.28.9";
  return resources;
}

TEST_CASE("they share out its GPUs too, and NCCL is used only if all hosts can") {
  std::vector hosts(2, with_gpus({"a", "b", "c", "d"}));
  hosts.push_back(with_gpus({"e", "f", "g", "h"}));
  CHECK(assign_devices(hosts, 1).starts == std::vector{0, 2, 4, 8});
  CHECK(assign_devices(hosts, 1).gpus == std::vector{2, 3});
  CHECK(assign_devices(hosts, 2).gpus == std::vector{0, 1, 2, 3});
  CHECK(assign_devices(hosts, 2).use_nccl);
  hosts[0].workers = 3;
  CHECK(!assign_devices(hosts, 2).use_nccl);
  hosts[0].workers = 0;
  hosts[1].libraries.nccl.version = "2.21.5";
  CHECK_REFUSED(assign_devices(hosts, 2),
                "host 0 has 2.28.9 (/lib/libnccl.so.2) and host 1 has 2.21.5");
  hosts[1].libraries.nccl = {};
  CHECK(!assign_devices(hosts, 2).use_nccl);
}

TEST_CASE("GPUs are told apart by UUID, whatever index each process gives them") {
  const auto gpus_of = [](const std::vector<HostResources>& hosts, bool apart) {
    std::string taken;
    for (int host = 0; host < std::ssize(hosts); ++host) {
      const DeviceAssignment assignment = assign_devices(hosts, host);
      CHECK(assignment.use_nccl == apart);
      for (const int index : assignment.gpus) taken += hosts[host].gpus.at(index);
      taken += ' ';
    }
    return taken;
  };
  CHECK(gpus_of({with_gpus({"a"}), with_gpus({"b"})}, true) == "a b ");  // Slurm's --gpus-per-task
  CHECK(gpus_of({with_gpus({"a"}), with_gpus({"a"})}, false) == "a a ");
  CHECK(gpus_of({with_gpus({"a", "b"}), with_gpus({"b", "a"})}, true) == "a b ");
  CHECK(gpus_of({with_gpus({"a", "b"}), with_gpus({"a"})}, true) == "b a ");
  CHECK(gpus_of({with_gpus({"a", "b"}), with_gpus({"b", "c"}), with_gpus({"c", "d"})}, true) ==
        "a bc d ");
}

TEST_CASE("compression rounds to the nearest even, and keeps the range, infinities and NaN") {
  const float step = std::ldexp(1.0F, -7);
  const std::vector values{1 + step / 2,
                           1 + step * 1.5F,
                           -1 - step * 0.6F,
                           std::ldexp(3.0F, 120),
                           std::ldexp(1.0F, -120),
                           -INFINITY,
                           std::bit_cast<float>(0x7F800001)};
  std::vector<std::uint16_t> halves(values.size());
  std::vector<float> back(values.size());
  to_bf16(values, halves.data());
  from_bf16(halves.data(), back);
  CHECK(std::isnan(back.back()));
  back.pop_back();
  CHECK(back == std::vector{1.0F, 1 + 2 * step, -1 - step, values[3], values[4], values[5]});
}

TEST_CASE("a launcher shows in the environment, but a Slurm batch script does not") {
  setenv("SLURM_PROCID", "0", 1);
  setenv("SLURM_NTASKS", "4", 1);
  CHECK(!find_launcher());
  setenv("SLURM_STEP_NUM_TASKS", "4", 1);
  CHECK(find_launcher()->processes == 4);
  CHECK(!find_launcher()->serves_mpi);
  setenv("PMIX_RANK", "0", 1);
  CHECK(find_launcher()->serves_mpi);
  setenv("SLURM_NTASKS", "1", 1);  // A job that was submitted from inside that step.
  CHECK(!find_launcher());
  setenv("PMI_ID", "0", 1);
  setenv("MPI_LOCALNRANKS", "3", 1);
  CHECK(find_launcher()->least_processes == 3);
  setenv("OMPI_COMM_WORLD_SIZE", "8", 1);
  CHECK(find_launcher()->processes == 8);
  setenv("TUTTI_ALONE", "1", 1);
  CHECK(!find_launcher());
}

TEST_CASE("a host that waits too long for MPI to start ends its process") {
  const int child = ::fork();
  if (child == 0) {
    const InitWatchdog watch({.timeout = std::chrono::milliseconds(100), .warning = {}});
    sleep(60);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 1);
}
