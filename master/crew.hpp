// A team's processes: starting them, giving them commands, and dealing with their loss.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/archive.hpp"
#include "master/scratch.hpp"
#include "master/supervisor.hpp"
#include "worker/rank.hpp"

namespace tutti::detail {

class Crew {
 public:
  explicit Crew(const ForkOptions& options);
  Crew(const Crew&) = delete;
  ~Crew();

  int size() const { return board_.size(); }
  DeviceKind device() const { return device_.kind; }
  bool on_host() const { return device_.kind != DeviceKind::cuda; }
  std::vector<int> pids() const;
  std::size_t reply_bytes(int rank) const { return board_[rank].reply_bytes; }

  // Throws WorkerLost if a worker has been lost since the last restart.
  void require_whole();

  // Gives each rank its command, and returns when all have succeeded. Throws WorkerError or
  // WorkerLost; even then no worker touches any memory afterwards.
  void run(std::span<const Command> commands);
  void run_on_master(const Command& command);

  // Replaces the lost workers, and first tells `replacing` their ranks.
  void restart(const std::function<void(std::span<const int>)>& replacing);

 private:
  struct Devices {
    DeviceKind kind;
    int gpus;
    int workers;
  };
  static Devices choose_devices(const ForkOptions& options);

  void start(std::span<const int> ranks);
  void post(std::span<const Command> commands);
  void watch(Clock::duration waited);
  int rank_to_blame(Clock::duration& waited);
  [[noreturn]] void handle_loss();
  void stop_workers(Clock::duration grace, bool idle_ones_too);

  ForkOptions options_;
  Devices device_;
  std::shared_ptr<Supervisor> supervisor_;
  Block board_memory_;
  Board& board_;
  Mailbox mailbox_;
  std::vector<Block> gpu_staging_;
  std::optional<Rank> master_;

  std::vector<Scratch> messages_;  // By rank.
  std::vector<std::string_view> posted_;
  Writer writer_;
  std::vector<int> starting_;  // The ranks whose processes are new.
  std::string stall_;          // What the rank that timed out was doing.
  struct Pulse {
    std::uint64_t count = 0;
    Clock::duration seen_at{};  // Within the master's wait.
  };
  std::vector<Pulse> pulses_ = std::vector<Pulse>(size());
  std::optional<WorkerLost> loss_;
};

}  // namespace tutti::detail
