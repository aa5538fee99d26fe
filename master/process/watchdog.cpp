#include "master/process/watchdog.hpp"

#include <algorithm>

#include "core/process.hpp"
#include "master/process/diagnostics.hpp"

namespace tutti::detail {

bool Watchdog::check_deaths(const Supervisor& supervisor) {
  int rank = 1;
  while (rank < control_.size() && !control_[rank].dead()) ++rank;
  if (rank == control_.size() && !supervisor.alive()) rank = 1;  // All its workers died with it.
  if (rank < control_.size()) control_.report_loss(rank);
  return rank < control_.size();
}

void Watchdog::check_stalls(Clock::duration waited) {
  if (waited < excused_) excused_ = {};  // This is a new wait.
  if (is_being_debugged()) excused_ = waited;
  time_out_stalled_rank(waited - excused_);
  if (control_.lost() < 0) cluster_.check_timeout(waited - excused_);
}

bool Watchdog::is_being_debugged() {
  if (!timeout_ && starting.empty()) return false;  // Then time does not matter.
  return std::ranges::any_of(control_.rank_states().subspan(1), [](const RankState& rank_state) {
    return !rank_state.finished() && process_state(rank_state.pid.load()) == 't';
  });
}

void Watchdog::time_out_stalled_rank(Clock::duration waited) {
  const int rank = rank_to_blame(waited);
  if (control_.lost() >= 0) return;
  if (rank == 0 || control_[rank].finished()) return;  // All wait for their GPUs.
  // A rank that sleeps in a wait may be waiting for another host, which is then to blame.
  if (!cluster_.sees_all_ranks() && control_[rank].blocked() && control_[rank].bell.asleep())
    return;
  std::optional limit = timeout_;
  if (std::ranges::count(starting, rank) != 0)
    limit = std::max(limit.value_or(least_time_to_start), least_time_to_start);
  if (!limit || std::chrono::duration_cast<std::chrono::milliseconds>(waited) < *limit) return;
  std::string text =
      cat("timed out: the team waited ", std::chrono::duration<double>(*limit).count(),
          " s for it, and it ", describe_lag(control_[rank]));
  control_.report_loss(rank);
  if (control_.lost() == rank) stall = std::move(text);
}

// Ranks that wait for their GPUs look alike, though one may be stopped and so hold up a collective.
// Among them the blame goes to the one whose RankState::heartbeat has stood still longest, and
// `waited` becomes that time.
int Watchdog::rank_to_blame(Clock::duration& waited) {
  const int behind = control_.find_straggler();
  if (!asynchronous_ || !control_[behind].blocked()) return behind;
  int blamed = 0;
  Clock::duration longest{};
  for (int rank = 1; rank < control_.size(); ++rank) {
    const RankState& rank_state = control_[rank];
    Heartbeat& last = heartbeats_[rank];
    const std::uint64_t count = rank_state.heartbeat.load(std::memory_order_relaxed);
    if (count != last.count || last.seen_at > waited) last = {count, waited};
    if (rank_state.finished() || rank_state.arrived.load() != control_[behind].arrived.load())
      continue;
    if (rank_state.bell.asleep() || waited - last.seen_at <= longest) continue;
    longest = waited - last.seen_at;
    blamed = rank;
  }
  waited = longest;
  return blamed;
}

}  // namespace tutti::detail
