// Workers and supervisors that die, and restarting.
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// The team refuses to work until it is restarted, and has then lost no call and gained none.
void check_recovery(Job& job, int calls) {
  CHECK_THROWS_AS(job.call(), WorkerLost);
  CHECK_THROWS_AS(job.team.get(job.total), WorkerLost);
  job.team.restart();
  CHECK(job.calls() == calls);
  CHECK(job.call() == job.team.size());
}

// `strike` makes a call during which `rank` is lost. Returns the message.
std::string check_loss(int rank, const std::function<void(Job&)>& strike) {
  Job job;
  job.call();
  std::string message;
  CHECK(takes_under(1s, [&] {
    const int calls = job.calls();
    const int pid = job.team.pids()[rank];
    const auto start = Clock::now();
    const auto loss = thrown_by<WorkerLost>([&] { strike(job); });
    const auto taken = Clock::now() - start;
    CHECK(loss.rank() == rank);
    CHECK_HAS(message = loss.what(),
              "rank " + std::to_string(rank) + " (pid " + std::to_string(pid));
    check_recovery(job, calls);
    CHECK(job.team.pids()[rank] != pid);
    return taken;
  }));
  return message;
}

// Rank 2 hangs, so that the others are asleep in a collective when `pid` is killed.
void kill_during_collective(Job& job, int pid) {
  const std::jthread killer([pid] {
    std::this_thread::sleep_for(100ms);
    kill(pid, SIGKILL);
  });
  job.call(Fault::hangs, 2);
}

}  // namespace

TEST_CASE("a worker that is killed while idle is lost") {
  for (const auto& [number, name] :
       {std::pair(SIGKILL, "SIGKILL"), {SIGTERM, "SIGTERM"}, {SIGSEGV, "SIGSEGV"}}) {
    const auto strike = [signal = number](Job& job) {
      kill(job.team.pids()[1], signal);
      job.call();
    };
    CHECK_HAS(check_loss(1, strike), name);
  }
}

TEST_CASE("a worker that is killed in a collective, or on its way there, is lost") {
  for (const int rank : {1, 2}) {
    CHECK_HAS(
        check_loss(rank, [&](Job& job) { kill_during_collective(job, job.team.pids()[rank]); }),
        "SIGKILL");
  }
}

// A tracer keeps a dead process from its parent, as a slow teardown of page-locked memory does.
TEST_CASE("a dead worker is lost at once, however long the kernel takes to let go of it") {
  CHECK(takes_under(1s, [] {
    Job job;
    job.call();
    const int pid = job.team.pids()[1];
    if (ptrace(PTRACE_SEIZE, pid, nullptr, nullptr) != 0) {
      MESSAGE("skipped: this system does not allow ptrace");
      return Clock::duration();
    }
    const auto start = Clock::now();
    const auto loss = thrown_by<WorkerLost>([&] { kill_during_collective(job, pid); });
    const auto taken = Clock::now() - start;
    CHECK_HAS(loss.what(), "was killed by SIGKILL");
    CHECK(state_of(pid) != 'X');
    CHECK(waitpid(pid, nullptr, __WALL) == pid);
    check_recovery(job, 1);
    return taken;
  }));
}

TEST_CASE("a crash leaves its signal, its step and its backtrace") {
  for (const auto& [fault, name] : {std::pair(Fault::crashes, "SIGSEGV"),
                                    {Fault::overflows_stack, "SIGSEGV"},
                                    {Fault::aborts, "SIGABRT"}}) {
    const std::string message = check_loss(2, [how = fault](Job& job) { job.call(how, 2); });
    CHECK_HAS(message, name);
    CHECK_HAS(message, "faulty");
    CHECK_HAS(message, "backtrace:");
    CHECK_HAS(message, "faults_test+0x");
  }
}

TEST_CASE("a worker that calls exit is lost") {
  CHECK_HAS(check_loss(1, [](Job& job) { job.call(Fault::exits, 1); }), "exited with status 3");
  const auto in_task = [](Job& job) {
    on_every_rank(job.team, [](Worker& worker) {
      worker.set("total", scalar(-5.0F));
      if (worker.rank() == 2) std::exit(0);
    });
  };
  CHECK_HAS(check_loss(2, in_task), "exited with status 0 in the task 'doer'");
}

TEST_CASE("the supervisor's death is noticed, and takes its workers along") {
  for (const char* scenario : {"supervisor dies idle", "supervisor dies busy"}) {
    CHECK(takes_under(1s, [&] {
      Master master(scenario);
      const std::vector<int> processes = master.processes();
      const auto start = Clock::now();
      kill(processes.back(), SIGKILL);
      CHECK(master.prints("died with the supervisor"));
      const auto taken = Clock::now() - start;
      master.finish();
      CHECK(all_gone(processes));
      return taken;
    }));
  }
}

TEST_CASE("restart keeps functions, data and variables, and the workers that were not lost") {
  Team team = team_of(4);
  const Array data = team.data(array<float>({5}, {1, 2, 3, 4, 5}));
  const Shared whole = shared("whole", scalar(0.0F));
  const Shared parts = shared("parts", zeros<float>({5}), {rows});
  const Expr x = input<float>("x", {rows});
  const Function f =
      team.function({.inputs = {x}, .updates = {{whole, whole + sum(x)}, {parts, parts + x}}});
  f({data});
  const std::vector<int> before = team.pids();
  team.restart();  // There is nothing to replace.
  CHECK(team.pids() == before);

  for (const int rank : {1, 3}) kill(before[rank], SIGKILL);
  team.restart();  // No call has thrown WorkerLost yet.
  CHECK(team.pids()[2] == before[2]);
  if (device() == DeviceKind::cuda) {
    CHECK_REFUSED(team.get(parts), "lost");
    CHECK_REFUSED(f({data}), "lost");
    team.scatter(parts, data);
  }
  f({data});
  CHECK(doubles(team.gather(whole)) == std::vector<double>{30, 30, 30, 30});
  CHECK(doubles(team.get(parts)) == std::vector<double>{2, 4, 6, 8, 10});
}

TEST_CASE("one team's loss leaves another alone, and a broken team can be destroyed") {
  Job other;
  std::vector<int> workers;
  {
    Job job;
    workers = {job.team.pids()[1], job.team.pids()[2]};
    CHECK_THROWS_AS(job.call(Fault::crashes, 1), WorkerLost);
    CHECK(other.call() == 3);
  }
  CHECK(all_gone(workers));
  CHECK(other.call() == 3);
}
