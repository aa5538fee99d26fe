// One rank's end of the protocol on a ControlBlock: commands, barriers, parcels, and giving up.
//
// The master posts a command to every seat and carries it out itself. Each rank then finishes, with
// or without an error, and the master collects. A rank that fails aborts the command, so the others
// leave their barriers. Nothing here takes a lock, so any rank may die at any instruction.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "shmem/control_block.hpp"
#include "tutti/cancel.hpp"

namespace tutti::detail {

// Unwinds a rank out of a command that has failed elsewhere. It never reaches the user.
struct Aborted {};

class Mailbox {
 public:
  // Called about every `tick` of a long wait, with the time since any parcel moved. It ends the
  // wait by reporting a loss. Time during which this process was stopped does not count.
  using Watch = std::function<void(Clock::duration waited)>;
  static constexpr auto tick = std::chrono::milliseconds(50);

  Mailbox(ControlBlock& control, int rank_state, Watch watch = {});

  // Ranks here are the team's. Seats are counted from this host's first rank.
  int rank() const { return control_.first_rank() + rank_state_; }
  int seat_number() const { return rank_state_; }
  int team_size() const { return control_.team_size(); }
  std::uint64_t command() const { return command_; }
  ControlBlock& control() const { return control_; }
  RankState& rank_state() const { return control_[rank_state_]; }

  // The hook hears of each wait for another rank, when it is over. An empty one turns that off.
  using WaitHook = std::function<void(Clock::time_point begin)>;
  void on_wait(WaitHook hook) { wait_hook_ = std::move(hook); }

  // For the master. `commands` is by seat, and its bytes must lie in shared memory.
  void post(std::span<const std::string_view> commands);
  // True once every rank has finished; false if one was lost first.
  bool collect();

  // For the master, to work without the others: no earlier abort then stops `check`.
  void begin_alone() { alone_ = true; }

  // For the master. Until `stop_watching_cancel`, which says whether that happened, it aborts the
  // command as soon as it notices that the token is cancelled. The token may be null.
  void watch_cancel(const CancelToken* token) { cancel_ = token; }
  bool notice_cancel() {
    if (cancel_ == nullptr || cancelled_ || !cancel_->cancelled()) return cancelled_;
    if (!alone_) abort();
    return cancelled_ = true;
  }
  bool stop_watching_cancel() {
    notice_cancel();
    cancel_ = nullptr;
    return std::exchange(cancelled_, false);
  }

  // For a worker: sleeps until there is a new command.
  std::string_view receive();

  // For every rank, within a command.
  void barrier();  // Throws Aborted.
  void check() {
    if (notice_cancel() || (!alone_ && control_.aborted(command_))) throw Aborted{};
  }
  // Parcels, one at a time from a rank to another. None of these waits.
  void offer(int to, Parcel parcel);
  bool was_taken(int to) const { return !channel_to(to).full.load(); }
  // From a rank on this host, it is read where it lies.
  const Parcel* offered(int from) const;  // Null if there is none.
  void take(int from);
  // From another host, it is brought.
  void ask(int from, void* to, std::size_t bytes);
  bool was_brought(int from) const;
  // Calls `step` until it returns true: at once, and whenever a parcel to or from this rank moves.
  template <class Step>
  void work_until(Step&& step) {
    for (std::uint64_t mail = rank_state().mail.load(); !step();) mail = await_mail(mail);
  }
  // Runs `wait`, which waits for something else, such as a GPU, and calls `poll` now and then.
  using Poll = std::function<void()>;
  void wait_outside(const std::function<void(const Poll& poll)>& wait);
  void abort() { control_.abort(command_); }
  void finish(std::size_t reply_bytes = 0);
  void finish_with_error(std::string_view message);

 private:
  template <class Ready>
  void wait(Ready ready);
  template <class Ready>
  void spin_then_sleep(Ready ready);
  bool keep_apart();
  Patience patience();
  std::uint64_t await_mail(std::uint64_t seen);
  Channel& channel_to(int rank) const;
  void fill(Channel& channel, Parcel parcel, int peer);
  void begin(std::uint64_t command);
  void publish_done();
  bool all_done() const;

  ControlBlock& control_;
  int rank_state_;
  Watch watch_;
  WaitHook wait_hook_;
  std::uint64_t command_;
  std::uint64_t barriers_ = 0;
  bool alone_ = false;
  const CancelToken* cancel_ = nullptr;
  bool cancelled_ = false;
  Clock::time_point moved_at_;  // To another core.
};

}  // namespace tutti::detail
