// Ranks that fall behind, and jobs that only seem to.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <array>
#include <future>
#include <memory>
#include <thread>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

constexpr const char* quick_warning = "export TUTTI_STALL_WARNING=0.3;";

// GPUs compile kernels in their first call, which a short timeout would not allow for.
const auto timeout = device() == DeviceKind::cuda ? 4000ms : 700ms;

void stop(int pid) {
  kill(pid, SIGSTOP);
  REQUIRE(eventually([&] { return state_of(pid) == 'T'; }));
}

}  // namespace

TEST_CASE("with a timeout, the rank that is behind is lost, and its step is named") {
  Job job(3, timeout);
  job.call();
  for (const int rank : {1, 2}) {
    const int pid = job.team.pids()[rank];
    const auto start = Clock::now();
    const auto loss = thrown_by<WorkerLost>([&] { job.call(Fault::hangs, rank); });
    CHECK(Clock::now() - start >= timeout);
    CHECK(loss.rank() == rank);
    CHECK_HAS(loss.what(), "timed out");
    CHECK_HAS(loss.what(), "faulty");
    CHECK(all_gone({pid}));
    job.team.restart();
    CHECK(job.calls() == 1);
  }
}

TEST_CASE("a stopped worker times out, in a call and in a restart, and does not outlive its team") {
  int stopped = 0;
  {
    Job job(3, timeout);
    job.call();
    stop(job.team.pids()[1]);
    const auto loss = thrown_by<WorkerLost>([&] { job.call(); });
    CHECK(loss.rank() == 1);
    CHECK_HAS(loss.what(), "has not begun");

    stop(stopped = job.team.pids()[2]);
    const auto start = Clock::now();
    job.team.restart();
    CHECK(Clock::now() - start < timeout + 30s);  // Not the two minutes that a new worker gets.
    CHECK(job.team.pids()[2] != stopped);
    CHECK(job.call() == 3);
    CHECK(job.calls() == 2);
    stop(stopped = job.team.pids()[2]);
  }
  CHECK(all_gone({stopped}));
}

TEST_CASE("a slow master times nobody out") {
  Job job(3, timeout);
  on_every_rank(job.team,
                [](Worker& worker) { dawdle(worker.rank() == 0 ? timeout + 300ms : 0ms); });
  CHECK(job.call() == 3);
}

TEST_CASE("without a timeout, a warning names the rank that is behind and its step") {
  for (const auto& [scenario, rank] : {std::pair("worker hangs", 2), {"master hangs", 0}}) {
    const Master master(scenario, quick_warning);
    const std::string pid = std::to_string(master.processes()[rank]);
    CHECK(master.prints("0.3 s for rank " + std::to_string(rank) + " (pid " + pid +
                        "), which is in job.hpp"));
    CHECK_HAS(master.output(), "faulty");
    CHECK(!all_gone({master.pid()}));
  }
}

TEST_CASE("a stopped master and a suspended job time nothing out, and get no warning") {
  // The scenario's timeout and the warning both come after two seconds.
  struct Pause {
    int signal;
    bool whole_job;
  };
  const std::array pauses{Pause{SIGSTOP, false}, Pause{SIGTSTP, true}, Pause{SIGSTOP, true}};
  std::vector<std::unique_ptr<Master>> masters;
  for (const auto& [signal, whole_job] : pauses) {
    const Master& master = *masters.emplace_back(
        std::make_unique<Master>("dawdles until told", "export TUTTI_STALL_WARNING=2;"));
    master.processes();
    std::this_thread::sleep_for(80ms);
    kill(whole_job ? -master.pid() : master.pid(), signal);
    REQUIRE(eventually([&] { return state_of(master.pid()) == 'T'; }));
  }
  std::this_thread::sleep_for(2500ms);
  for (const auto& master : masters) {
    kill(-master->pid(), SIGCONT);
    kill(-master->pid(), SIGINT);
    const std::string output = master->finish();
    CHECK(output.find("warning", output.find("processes:")) == std::string::npos);
  }
}

TEST_CASE("a bad TUTTI_STALL_WARNING is refused") {
  Master master("returns", "export TUTTI_STALL_WARNING=soon;");
  CHECK(master.wait() != 0);
  CHECK_HAS(master.output(), "positive number of seconds");
}

TEST_CASE("a worker that a debugger holds does not time out") {
  Job job(3, timeout);
  job.call();
  std::promise<bool> attached;
  std::future<bool> is_attached = attached.get_future();
  const std::jthread debugger([&, pid = job.team.pids()[1]] {
    const bool may = ptrace(PTRACE_SEIZE, pid, 0, 0) == 0;
    if (may && ptrace(PTRACE_INTERRUPT, pid, 0, 0) == 0) waitpid(pid, nullptr, __WALL);
    attached.set_value(may);
    std::this_thread::sleep_for(timeout + 500ms);
    ptrace(PTRACE_DETACH, pid, 0, 0);
  });
  WARN_MESSAGE(is_attached.get(), "this system allows no debugger");
  CHECK(job.call() > 0);
}
