#include "master/process/worker_processes.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <numeric>
#include <thread>

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

// After a loss, the others leave the command at their next step. One that has a GPU must then abort
// its collectives, which is worth waiting for: killing it would lose its variables.
constexpr auto time_to_notice = 300ms;
constexpr auto time_to_drain = 5s;
constexpr auto time_to_tear_down = 60s;

// This polls, because the supervisor cannot ring a bell: it may not touch the control block after
// it has marked the last rank as ended.
template <class Done>
bool wait_until(Clock::duration limit, Done done) {
  Clock::duration waited{};
  for (Clock::duration pause = 20us; !done(); pause = std::min<Clock::duration>(2 * pause, 5ms)) {
    if (waited >= limit) return false;
    std::this_thread::sleep_for(pause);
    waited += pause;  // The clock would run on while the job is suspended.
  }
  return true;
}

}  // namespace

WorkerProcesses::WorkerProcesses(std::shared_ptr<Supervisor> supervisor, ControlBlock& control)
    : supervisor_(std::move(supervisor)), control_(control) {
  for (RankState& worker : workers()) worker.ended.store(true);
}

void WorkerProcesses::replace_dead_supervisor() {
  if (!supervisor_->alive()) supervisor_ = Supervisor::current();
}

std::vector<int> WorkerProcesses::ended() const {
  std::vector<int> ranks;
  for (int rank = 1; rank < control_.size(); ++rank) {
    if (control_[rank].ended.load()) ranks.push_back(rank);
  }
  return ranks;
}

void WorkerProcesses::spawn(int rank, std::chrono::milliseconds stall_warning) {
  control_[rank].reset_for_new_process();
  supervisor_->send({SupervisorRequest::Kind::spawn, rank, &control_, stall_warning});
}

void WorkerProcesses::stop_command() { stop(time_to_notice, false); }

bool WorkerProcesses::finishes_before_death(int rank) {
  RankState& worker = control_[rank];
  wait_until(Clock::duration::max(), [&] {
    if (worker.finished() || worker.liveness.owner_died()) return true;
    return (worker.ended.load() && supervisor_->alive()) ||
           (::kill(worker.pid.load(), 0) != 0 && errno == ESRCH);
  });
  return worker.finished();
}

void WorkerProcesses::stop_all(Clock::duration grace) { stop(grace, true); }

void WorkerProcesses::stop(Clock::duration grace, bool idle_ones_too) {
  std::vector<int> left(control_.size() - 1);
  std::iota(left.begin(), left.end(), 1);
  std::vector<bool> killed(control_.size());
  const auto settled = [&] {
    std::erase_if(left, [&](int rank) {
      const bool must_end = idle_ones_too || killed[rank] || rank == control_.lost();
      return control_[rank].dead() || (!must_end && control_[rank].finished());
    });
    return left.empty() || !supervisor_->alive();
  };
  const auto kill_left = [&](bool even_if_draining) {
    for (const int rank : left) {
      killed[rank] = killed[rank] || even_if_draining || !control_[rank].draining.load();
      if (killed[rank]) kill(rank);
    }
  };
  wait_until(grace, settled);
  kill_left(idle_ones_too);
  wait_until(time_to_drain, settled);
  kill_left(true);
  if (!wait_until(10s, settled) || !supervisor_->alive()) return give_up_supervisor();
  if (idle_ones_too) await_teardowns();
}

void WorkerProcesses::await_teardowns() {
  const auto lingers = [](RankState& worker) { return worker.dead() && !worker.ended.load(); };
  const auto done = [&] {
    return std::ranges::none_of(workers(), lingers) || !supervisor_->alive();
  };
  if (!wait_until(time_to_tear_down, done) || !supervisor_->alive()) give_up_supervisor();
}

void WorkerProcesses::give_up_supervisor() {
  supervisor_->kill();
  for (RankState& worker : workers()) worker.ended.store(true);
}

}  // namespace tutti::detail
