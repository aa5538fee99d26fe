// Ways for a job to go wrong. Each runs only when launches.cpp asks for it.
#include <iostream>

#include "test/faults/job.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

void announce_processes(Team& team) {
  for (const int pid : team.pids()) std::cout << "pid " + std::to_string(pid) + '\n' << std::flush;
}

TEST_CASE("scenario: ends early" * doctest::skip()) {
  Job job(2);
  job.call();
  if (job.team.host() == 1) return;
  std::cout << error_of([&] { job.call(); }) + '\n';
  CHECK_REFUSED(job.call(), "has ended");
}

TEST_CASE("scenario: killed" * doctest::skip()) {
  Job job(2);
  announce_processes(job.team);
  job.call();
  if (job.team.host() == 1) raise(SIGKILL);
  job.call();
}

TEST_CASE("scenario: stuck in a call" * doctest::skip()) {
  Job job(2, 1s);
  announce_processes(job.team);
  job.call(Fault::hangs, 2);  // That is host 1's master, which nobody there can replace.
}

TEST_CASE("scenario: stuck between calls" * doctest::skip()) {
  Job job(1, 1s);
  announce_processes(job.team);
  if (job.team.host() == 2) commit(Fault::hangs);
  job.call();
}

}  // namespace
}  // namespace tutti::test
