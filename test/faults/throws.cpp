// Exceptions on any rank, and a team that is used from the wrong place or from several threads.
#include <atomic>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

TEST_CASE("a kernel that throws is named, changes nothing, and leaves the team usable") {
  Job job;
  int calls = 0;
  for (const Fault fault : {Fault::throws, Fault::throws_late, Fault::throws_int}) {
    for (int rank = 0; rank < 3; ++rank) {
      const auto error = thrown_by<WorkerError>([&] { job.call(fault, rank); });
      CHECK(error.rank() == rank);
      CHECK_HAS(error.what(), "rank " + std::to_string(rank));
      CHECK_HAS(error.what(), "faulty");
      CHECK_HAS(error.what(), "job.hpp:");
      CHECK_HAS(error.what(), fault == Fault::throws_int ? "not a std::exception" : "bad reading");
      CHECK(job.calls() == calls++);
      CHECK(job.call() == 3);
    }
  }
}

TEST_CASE("a task that throws on one rank sets no variable on any") {
  Job job;
  job.call();
  const auto error = thrown_by<WorkerError>([&] {
    on_every_rank(job.team, [](Worker& worker) {
      worker.set("total", scalar(99.0F));
      if (worker.rank() == 1) throw std::runtime_error("no disk" + std::string(100'000, '!'));
    });
  });
  CHECK(error.rank() == 1);
  CHECK_HAS(error.what(), "rank 1: the task 'doer': no disk!");
  CHECK(job.calls() == 1);
  CHECK(job.call() == 3);
}

TEST_CASE("an op that fails after a collective, in a late slice, changes no variable") {
  Team team = team_of(3);
  const Shared total = shared("total", scalar(0.0F));
  const Shared own = shared("own", scalar(0.0F));
  const Expr at = input<std::int64_t>("at", {rows});
  const Expr picked = take(constant(array<float>({2}, {1, 10})), at - min(at));
  const Function f = team.function(
      {.inputs = {at}, .updates = {{own, own + 1, Scope::worker}, {total, total + sum(picked)}}});
  for (int rank = 0; rank < 3; ++rank) {
    Array indices = zeros<std::int64_t>({6});
    indices.values<std::int64_t>()[2 * rank + 1] = 5;
    const auto error = thrown_by<WorkerError>([&] { f({indices}, {.slices = 2}); });
    CHECK(error.rank() == rank);
    CHECK_HAS(error.what(), "take");
    CHECK_HAS(error.what(), "throws.cpp:");
  }
  f({array<std::int64_t>({6}, {0, 1, 0, 0, 0, 1})});
  CHECK(doubles(team.gather(total)) == std::vector<double>{24, 24, 24});
  CHECK(doubles(team.gather(own)) == std::vector<double>{1, 1, 1});
}

namespace {

Job* job_at_hand = nullptr;  // It is null in a worker, whose image predates the job.

const Kernel reentrant = kernel("reentrant", [](KernelCall& /*call*/) {
  if (job_at_hand != nullptr) job_at_hand->call();
});

}  // namespace

TEST_CASE("using a team inside a kernel or a task is an error") {
  Job job;
  job_at_hand = &job;
  const Expr x = input<float>("x", {rows});
  const Function f =
      job.team.function({.inputs = {x}, .outputs = {reentrant({x}, {DType::f32, {rows}})}});
  const char* refusal = "may not use a team";
  CHECK_REFUSED(f({zeros<float>({3})}), refusal);
  CHECK_REFUSED(f.solo({zeros<float>({3})}), refusal);
  for (const Deed deed : std::initializer_list<Deed>{
           [](Worker& w) { w.rank() == 0 ? job_at_hand->calls() : 0; },
           [](Worker& w) { w.rank() == 0 ? job_at_hand->team.restart() : void(); },
           [](Worker& w) { w.rank() == 0 ? void(team_of(2)) : void(); },
           [](Worker& w) { w.rank() == 2 ? void(team_of(2)) : void(); }}) {
    CHECK_REFUSED(on_every_rank(job.team, deed), refusal);
  }
  job_at_hand = nullptr;
  CHECK(job.call() == 3);
  CHECK(job.calls() == 1);
}

TEST_CASE("calls from several threads take turns") {
  Job job;
  std::atomic<int> wrong = 0;
  const auto work = [&](int thread) {
    const Expr x = input<float>("x", {rows});
    for (int round = 0; round < 25; ++round) {
      try {
        wrong += job.call(round % 5 == 0 ? Fault::throws : Fault::none, thread % 3) != 3;
      } catch (const WorkerError& error) {
        wrong += round % 5 != 0 || error.rank() != thread % 3;
      }
      const Shared scale = shared("scale", scalar(static_cast<float>(thread)));
      const Function f = job.team.function({.inputs = {x}, .outputs = {sum(x * scale)}});
      wrong += f({job.team.data(ones<float>({round}))})[0].item<int>() != thread * round;
      wrong += job.calls() < 0;
    }
  };
  {
    std::vector<std::jthread> threads(4);
    for (int thread = 0; thread < 4; ++thread) threads[thread] = std::jthread(work, thread);
  }
  CHECK(wrong == 0);
  CHECK(job.calls() == 4 * 20);
}
