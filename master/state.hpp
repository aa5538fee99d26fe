// What a Team and its functions share.
#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "master/crew.hpp"
#include "master/resources.hpp"
#include "master/watch.hpp"

namespace tutti::detail {

class Callable;

// One team's storage for one variable.
struct Stored {
  struct Copy {
    Shape shape;
    // None if it was lost with a worker, or the rank is no holder. It is never written again, so on
    // a host device identical copies may be one buffer.
    OwnedSlab value;
    // The next value is written here, and the master swaps the two once every rank has succeeded.
    // So no failure, not even a worker's death, can leave a value half written.
    OwnedSlab spare;
  };
  int holder(int rank) const { return holders.empty() ? rank : holders[rank]; }
  bool is_held_by(int rank) const { return holder(rank) == rank; }

  std::string name;
  std::vector<Copy> copies;  // By rank.
  // By rank: whose copy stands for that rank's. Empty, unless it belongs to a stage or a place.
  std::vector<int> holders;
  bool identical = false;  // The copies are known to be, so any can replace a lost one.
  // What a replica of a pipeline computes from its own rows is the value of so many ranks in a row,
  // and must count once. `entangled` if it has been mixed with values of single workers.
  int repeats = 1;
  static constexpr int entangled = 0;
};

class TeamState {
 public:
  explicit TeamState(const ForkOptions& options);
  ~TeamState();

  // Access to the team for one operation. Throws Error where using the team is not allowed.
  class Turn {
   public:
    explicit Turn(TeamState& team, bool needs_workers = true);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    TeamState& team_;
    std::unique_lock<std::mutex> lock_;
    std::unique_lock<Hosts> hosts_lock_;
    int exceptions_ = std::uncaught_exceptions();
  };

  // Stops the workers, and frees the variables. Functions that are left then throw.
  void close() noexcept;
  // Throws Error in a kernel or task, and in a forked child.
  void require_usable_here() const;
  // Needs no Turn, so that one thread may ask while another's call is stuck.
  std::vector<int> pids() const;

  // All of these need a Turn.
  Crew& crew() { return *crew_; }
  Hosts& hosts() { return crew_->hosts(); }
  Resources& resources() { return *resources_; }
  Watch& watch() { return watch_; }
  // The commands for the next `run`, by rank.
  template <class Action>
  Action& action(int rank) {
    return commands_[rank].as<Action>();
  }
  // `deed` is as for Hosts::agree, and the name is for the timeline.
  template <class Deed>
  void run(Deed&& deed, const std::string& name = "", bool solo = false,
           const CancelToken* cancel = nullptr) {
    const std::span<Command> commands = commands_here(solo);
    watch_.annotate(commands);
    resources_->annotate(commands);
    hosts().agree(deed);
    const Watch::Round round(watch_, hosts(), name);
    solo ? crew_->run_on_master(commands_[0], cancel) : run_on_all(cancel);
  }
  // At least `bytes` of workspace on this rank's device.
  BufferHandle workspace(int rank, std::size_t bytes);
  void drop_workspaces();

  // Made on first use, and then only on these Stored::holders.
  Stored& stored(const Shared& variable, const std::vector<int>& holders = {});
  std::vector<Shared> variables();  // Those that have storage, oldest first.

  const int size;
  const int host;
  const int host_count;
  const DeviceKind device;
  const std::uint64_t seed;
  std::uint32_t functions_made = 0;
  std::vector<std::weak_ptr<Callable>> functions;
  std::shared_ptr<void> workbench;                           // What was defined at the prompt.
  std::atomic<const CancelToken*> prompts_cancel = nullptr;  // For calls that bring none.

 private:
  TeamState(const ForkOptions& options, std::unique_ptr<Crew> crew);
  void drop_variables();
  std::span<Command> commands_here(bool solo);
  void run_on_all(const CancelToken* cancel);

  const int owner_;
  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;  // Of the mutex.
  std::unique_ptr<Resources> resources_;
  std::vector<OwnedSlab> workspaces_;
  std::vector<Command> commands_;
  Watch watch_;
  std::unique_ptr<Crew> crew_;  // Null once closed.
};

}  // namespace tutti::detail
