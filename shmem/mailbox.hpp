// A Mailbox is one rank's end of the protocols that run on the ControlBlock. It is private to its
// process. No protocol takes a lock, so a worker may die at any instruction.
//
// Commands. Commands are numbered, and the master has one under way at a time.
//   master: post()    writes each rank's `command`, then stores `posted` = n and rings
//   worker: receive() waits until `posted` is new
//   all:    finish()  writes the reply or the error, then stores `done` = n
//   master: collect() waits until every `done` is n
// The master runs its own command between post() and collect(). A rank's command and reply belong
// to the rank while `done` differs from `posted`, and to the master otherwise.
//
// Barriers. Each rank counts itself in (ControlBlock::arrive). The last stores the barrier's number
// in `released`, for which the others wait. Those are read-modify-writes and a store that the loads
// pair with, so all that a rank wrote before a barrier is visible to the others after it. A barrier
// involves the first so many ranks of the host, and so always the master.
//
// Messages. Two ranks of one host use a Channel. A message to or from another host goes through a
// channel of the ProxyQueues. Whoever fills or empties a channel notifies the other side.
//
// Errors. A rank that fails aborts the command. Every barrier or wait for a message in that command
// then throws Aborted, and each rank still finishes. So collect() returns as usual, and the next
// post() clears what was left in the channels.
//
// Deaths. A dead worker has at worst left a counter behind or a channel full. The supervisor or the
// master reports the loss, which ends those waits and collect() too. The other ranks may then still
// be running, so the master must see each one finished or dead before it frees their buffers or
// posts again. If the master dies, the supervisor ends all workers.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>

#include "shmem/control_block.hpp"
#include "tutti/cancel.hpp"

namespace tutti::detail {

// Thrown to unwind a rank out of a command that has failed elsewhere. It never reaches the user.
struct Aborted {};

class Mailbox {
 public:
  // A watchdog is called about every `tick` of a long wait. It is given the time waited since any
  // message last moved, less any time during which this process was stopped. It can end the wait by
  // reporting a loss.
  using Watchdog = std::function<void(Clock::duration waited)>;
  static constexpr auto tick = std::chrono::milliseconds(50);

  Mailbox(ControlBlock& control, int local_rank, Watchdog watchdog = {});

  // Every rank that this class takes or returns is a team rank, unless it is called local.
  int rank() const { return control_.first_rank() + local_rank_; }
  int local_rank() const { return local_rank_; }
  int team_size() const { return control_.team_size(); }
  std::uint64_t command() const { return command_; }
  ControlBlock& control() const { return control_; }
  RankState& rank_state() const { return control_[local_rank_]; }

  // The hook is called at the end of each wait for another rank, so that the wait can be traced. An
  // empty hook turns that off.
  using WaitHook = std::function<void(Clock::time_point begin)>;
  void on_wait(WaitHook hook) { wait_hook_ = std::move(hook); }

  // Only the master calls these two. `commands` is indexed by local rank, and the bytes of each
  // must lie in the arena. Ranks beyond its end get none, and sleep on.
  void post(std::span<const std::string_view> commands);
  // Returns true once every worker has finished, or false if a rank is lost.
  bool collect();

  // A rank calls this before it works without the others. Until its next command, check() then
  // ignores aborts and losses.
  void begin_alone() { alone_ = true; }

  // Only the master calls these three. While it watches a token, which may be null, it aborts the
  // command as soon as notice_cancel() or check() finds the token cancelled. The two that return a
  // bool say whether that has happened.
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

  // A worker calls this to wait for its next command.
  std::string_view receive();

  // Any rank may call the rest, within a command.
  void barrier() { barrier(control_.size()); }
  void barrier(int ranks);  // Of the first so many local ranks. Throws Aborted.
  // The hook is called as the rank enters each barrier, and with `true` as it leaves.
  void on_barrier(std::function<void(bool leaves)> hook) { barrier_hook_ = std::move(hook); }
  // Throws Aborted if the command has been cancelled or aborted, or a rank is lost.
  void check() {
    if (notice_cancel() || (!alone_ && control_.aborted(command_))) throw Aborted{};
  }
  // Sending. None of the calls for messages waits. One message to a peer may be under way at a
  // time, and its bytes must stay unchanged until send_done().
  void start_send(int to, ChannelMessage message);
  bool send_done(int to) const { return !channel_to(to).full.load(); }
  // Receiving from this host: the receiver reads the sender's bytes in place, and then
  // acknowledges.
  const ChannelMessage* peek(int from) const;  // Null if no message has come.
  void acknowledge(int from);
  // Receiving from another host: the proxy thread writes the bytes to `to`.
  void start_remote_receive(int from, void* to, std::size_t bytes);
  bool remote_receive_done(int from) const;
  // Calls `step` until it returns true: at once, and again whenever this rank is notified. The
  // count of events is read before each step, so none is missed. Throws Aborted.
  template <class Step>
  void progress_until(Step&& step) {
    for (auto seen = rank_state().channel_events.load(); !step();) seen = await_channel_event(seen);
  }
  // Runs `wait`, which waits for something other than a rank, such as a GPU. It must call `poll`
  // now and then, which feeds the heartbeat and the watchdog, and throws as check() does.
  using Poll = std::function<void()>;
  void wait_polling(const std::function<void(const Poll& poll)>& wait);
  void abort() { control_.abort(command_); }
  // Each rank ends every command with one of these two. The second also aborts the command.
  void finish(std::size_t reply_bytes = 0);
  void finish_with_error(std::string_view message);

 private:
  template <class Ready>
  void wait(Ready ready);
  bool avoid_shared_core();
  SpinPolicy spin_policy();
  std::uint64_t await_channel_event(std::uint64_t seen);
  Channel& channel_to(int rank) const;
  void fill(Channel& channel, ChannelMessage message, int peer);
  void begin(std::uint64_t command);
  void publish_done();
  bool all_done() const;

  ControlBlock& control_;
  int local_rank_;
  Watchdog watchdog_;
  WaitHook wait_hook_;
  std::function<void(bool)> barrier_hook_;
  int participants_ = 0;  // Of the current command.
  Spinner spinner_;
  std::uint64_t command_;       // The number of the current command, or between commands the last.
  std::uint64_t barriers_ = 0;  // The number of the latest barrier that this rank has reached.
  bool alone_ = false;
  const CancelToken* cancel_ = nullptr;
  bool cancelled_ = false;
  Clock::time_point moved_at_;  // When this rank last tried to move to another core.
};

}  // namespace tutti::detail
