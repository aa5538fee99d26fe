// A team's processes on this host: starting them, giving them commands, and dealing with their
// loss. The public members number ranks as the team does, and the private ones as the control block
// does.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/archive.hpp"
#include "master/hosts.hpp"
#include "master/scratch.hpp"
#include "master/supervisor.hpp"
#include "worker/rank.hpp"

namespace tutti::detail {

class Crew {
 public:
  explicit Crew(const ForkOptions& options);
  Crew(const Crew&) = delete;
  ~Crew();

  int size() const { return control_.team_size(); }
  DeviceKind device() const { return hosts_.allotment().device; }
  bool on_cpu() const { return device() != DeviceKind::cuda; }
  Hosts& hosts() { return hosts_; }
  std::vector<int> pids() const;
  std::size_t reply_bytes(int rank) const {
    return control_[rank - control_.first_rank()].reply_bytes;
  }

  // Throws WorkerLost if a worker has been lost since the last restart.
  void require_whole();

  // Gives each rank its command, and returns when all have succeeded. Throws WorkerError,
  // WorkerLost or Cancelled; even then no worker touches any memory afterwards. The hosts must have
  // agreed.
  void run(std::span<const Command> commands, const CancelToken* cancel = nullptr);
  void run_on_master(const Command& command, const CancelToken* cancel);

  // Replaces the lost workers, and first tells `replacing` their ranks.
  void restart(const std::function<void(std::span<const int>)>& replacing);

 private:
  Crew(const ForkOptions& options, Offer offer);
  int rank_states() const { return control_.size(); }
  void start(std::span<const int> ranks);
  std::vector<Command> opening_commands() const;
  void post(std::span<const Command> commands);
  std::optional<Failure> run_here(std::span<const Command> commands, const CancelToken* cancel);
  [[noreturn]] void raise(const Failure& failure);
  void watch(Clock::duration waited);
  bool is_being_debugged();
  void time_out_stalled_rank(Clock::duration waited);
  int rank_to_blame(Clock::duration& waited);
  Failure handle_loss();
  void stop_workers(Clock::duration grace, bool idle_ones_too);
  void await_teardowns();
  void give_up_supervisor();
  std::vector<int> in_whole_team(std::span<const int> ranks);

  ForkOptions options_;
  std::shared_ptr<Supervisor> supervisor_;
  Block control_memory_;  // Outlives the proxy thread, which `hosts_` has.
  Hosts hosts_;
  ControlBlock& control_;
  Mailbox mailbox_;
  std::vector<Block> gpu_staging_;
  std::optional<Rank> master_;

  std::vector<Scratch> messages_;  // By rank.
  std::vector<std::string_view> posted_;
  Writer writer_;
  std::vector<int> starting_;  // The ranks whose processes are new.
  std::string stall_;          // What the rank that timed out was doing.
  Clock::duration excused_{};  // Of the master's wait: until a debugger last let a worker go.
  struct Pulse {
    std::uint64_t count = 0;
    Clock::duration seen_at{};  // Within the master's wait.
  };
  std::vector<Pulse> pulses_ = std::vector<Pulse>(rank_states());
  std::optional<WorkerLost> loss_;
};

}  // namespace tutti::detail
