// How a team ends with its master, and survives what else a program may do to its own process.
#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// The arena has no name, so it is gone with the last process that maps it.
void check_nothing_is_left(
    const std::string& scenario, int status,
    const std::function<void(int master)>& end = [](int) {}) {
  CAPTURE(scenario);
  CHECK(takes_under(1s, [&] {
    Master master(scenario);
    const std::vector<int> processes = master.processes();
    REQUIRE(processes.size() == 4);
    end(master.pid());
    CHECK_MESSAGE(master.wait() == status, master.output());
    const auto start = Clock::now();
    if (!eventually([&] { return all_gone(processes); })) {
      kill(-master.pid(), SIGKILL);
      FAIL("processes were left");
    }
    return Clock::now() - start;
  }));
}

int occurrences(const std::string& text, const std::string& words) {
  int count = 0;
  for (auto at = text.find(words); at != std::string::npos; at = text.find(words, at + 1)) ++count;
  return count;
}

}  // namespace

TEST_CASE("a master that ends by itself leaves no process") {
  check_nothing_is_left("returns", 0);
  check_nothing_is_left("exits", 3);
  check_nothing_is_left("exits in a kernel", 3);
  check_nothing_is_left("throws", 128 + SIGABRT);
  check_nothing_is_left("leaves a child", 0);
}

TEST_CASE("a master that is ended leaves no process, idle or busy") {
  for (const char* scenario : {"idles", "worker hangs"}) {
    check_nothing_is_left(scenario, 128 + SIGINT, [](int master) { kill(-master, SIGINT); });
    check_nothing_is_left(scenario, 128 + SIGTERM, [](int master) { kill(-master, SIGTERM); });
    check_nothing_is_left(scenario, 128 + SIGKILL, [](int master) { kill(master, SIGKILL); });
  }
}

TEST_CASE("a master that handles SIGTERM keeps its workers when the whole job gets it") {
  Master at_once("dawdles until told");
  at_once.processes();
  kill(-at_once.pid(), SIGTERM);
  at_once.finish();

  Master in_turn("dawdles until told");  // As Slurm does it. The supervisor comes last.
  for (const int pid : in_turn.processes()) kill(pid, SIGTERM);
  in_turn.finish();
}

TEST_CASE("a suspended job whose master is killed leaves no process") {
  for (const int signal : {SIGTSTP, SIGSTOP}) {
    check_nothing_is_left("idles", 128 + SIGKILL, [&](int master) {
      kill(-master, signal);
      CHECK(eventually([&] { return state_of(master) == 'T'; }));
      kill(master, SIGKILL);
    });
  }
}

TEST_CASE("shared memory has no name, and is left out of core dumps") {
  Job job;
  const Array data = job.team.data<float>({1000});
  const auto address = reinterpret_cast<std::uintptr_t>(data.values<float>().data());
  for (const int pid : {getpid(), job.team.pids()[2], parent_of(job.team.pids()[2])}) {
    std::ifstream maps("/proc/" + std::to_string(pid) + "/smaps");
    std::string line;
    for (std::uintptr_t begin = 0, end = 0;
         (address < begin || address >= end) && getline(maps, line);) {
      char dash = 0;
      if (!(std::istringstream(line) >> std::hex >> begin >> dash >> end) || dash != '-') end = 0;
    }
    CHECK_HAS(line, "/memfd:tutti (deleted)");
    while (getline(maps, line) && !line.starts_with("VmFlags:")) {
    }
    CHECK_HAS(line, " dd");
  }
}

TEST_CASE("buffered output is printed once, and exit handlers run once") {
  const std::string output = Master("prints").finish();
  for (const char* words :
       {"from printf", "from cout", "from a file stream", "from rank 2", "from an exit handler"}) {
    CHECK_MESSAGE(occurrences(output, words) == 1, words, " in ", output);
  }
}

TEST_CASE("a program may do as it likes with threads, children and descriptors") {
  for (const std::string scenario :
       {"forks from a thread", "ignores SIGCHLD", "reaps every child", "has a POSIX child",
        "has a pipe", "has no standard streams"}) {
    CAPTURE(scenario);
    Master(scenario).finish();
  }
}

TEST_CASE("the program keeps its files, its locks, its signals and its OpenMP") {
  for (const char* scenario :
       {"has a lock", "closes all descriptors", "handles signals", "uses OpenMP"}) {
    INFO(scenario);
    Master(scenario).finish();
  }
}
