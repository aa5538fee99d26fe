// Finds workers that have died or stalled while the master waits for them. It reports one as lost
// on the control block, which ends every rank's wait. Ranks here are local.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "master/cluster/cluster.hpp"
#include "master/process/worker_processes.hpp"

namespace tutti::detail {

class Watchdog {
 public:
  // `asynchronous` is as in DeviceMemory::Traits.
  Watchdog(ControlBlock& control, Cluster& cluster,
           std::optional<std::chrono::milliseconds> timeout, bool asynchronous)
      : control_(control), cluster_(cluster), timeout_(timeout), asynchronous_(asynchronous) {}

  // The master calls these every Mailbox::tick of a long wait. The first returns whether it found
  // a death.
  bool check_deaths(const Supervisor& supervisor);
  void check_stalls(Clock::duration waited);

  std::vector<int> starting;  // These ranks' processes are new, and get `least_time_to_start`.
  std::string stall;          // If the lost rank timed out, this says what it was doing.

 private:
  struct Heartbeat {
    std::uint64_t count = 0;
    Clock::duration seen_at{};  // How long the master had waited when the count last changed.
  };

  bool is_being_debugged();
  void time_out_stalled_rank(Clock::duration waited);
  int rank_to_blame(Clock::duration& waited);

  ControlBlock& control_;
  Cluster& cluster_;
  std::optional<std::chrono::milliseconds> timeout_;
  bool asynchronous_;
  Clock::duration excused_{};  // The part of this wait before a debugger last let a worker go.
  std::vector<Heartbeat> heartbeats_ = std::vector<Heartbeat>(control_.size());
};

}  // namespace tutti::detail
