#include "shmem/mailbox.hpp"

#include <algorithm>

#include "core/machine.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {
namespace {

// While it lives, the rank shows as waiting. It also times the wait for the watchdog.
class WaitScope {
 public:
  WaitScope(const Mailbox& mailbox, const Mailbox::Watchdog& watchdog)
      : control_(mailbox.control()), rank_state_(mailbox.rank_state()), watchdog_(watchdog) {
    rank_state_.waiting.store(true);
  }
  WaitScope(const WaitScope&) = delete;
  ~WaitScope() { rank_state_.waiting.store(false); }

  void run_watchdog() {
    const auto now = Clock::now();
    if (!watchdog_ || now - last_ < Mailbox::tick / 2) return;
    // A gap far longer than a tick means Ctrl-Z or a debugger, not a slow worker.
    waited_ += std::min<Clock::duration>(now - std::exchange(last_, now), 2 * Mailbox::tick);
    // While messages move, say along a pipeline, the team is not waiting for any one rank.
    const std::uint64_t events = control_.channel_events();
    if (std::exchange(channel_events_, events) != events) waited_ = {};
    watchdog_(waited_);
  }

 private:
  ControlBlock& control_;
  RankState& rank_state_;
  const Mailbox::Watchdog& watchdog_;
  Clock::time_point last_ = Clock::now();
  Clock::duration waited_{};
  std::uint64_t channel_events_ = watchdog_ ? control_.channel_events() : 0;
};

}  // namespace

Mailbox::Mailbox(ControlBlock& control, int local_rank, Watchdog watchdog)
    : control_(control),
      local_rank_(local_rank),
      watchdog_(std::move(watchdog)),
      command_(control[local_rank].done.load()) {}

// Even with a core for each rank, the kernel often wakes a rank on the core of the one that woke
// it, and leaves both there for long. So a rank that finds another on its core moves to a free one,
// and a rank that has a home goes there. Unlike pinning, that still lets the kernel make room for
// other programs. Returns whether the rank may still share its core.
bool Mailbox::avoid_shared_core() {
  // On a busy machine a move lasts about a time slice, so it is not tried at every wait.
  constexpr auto time_between_moves = std::chrono::milliseconds(2);
  if (control_.spin_policy().spin == Clock::duration::zero()) return true;
  const auto ranks_on = [&](int core) {
    return std::ranges::count_if(control_.rank_states(), [&](const RankState& other) {
      return other.core.load(std::memory_order_relaxed) == core;
    });
  };
  const int core = sched_getcpu();
  if (rank_state().core.load(std::memory_order_relaxed) != core)
    rank_state().core.store(core, std::memory_order_relaxed);
  const int home = rank_state().home_core;
  if (core < 0 || core == home) return false;
  const bool shares = ranks_on(core) > 1;
  if ((!shares && home < 0) || Clock::now() - moved_at_ < time_between_moves) return shares;
  moved_at_ = Clock::now();
  const auto claim = [&](int other) {
    if (home >= 0 ? other != home : ranks_on(other) > 0) return false;
    // Claimed before the move, so that no other rank picks the same core.
    rank_state().core.store(other, std::memory_order_relaxed);
    return true;
  };
  return !move_to_core(std::cref(claim));  // A copy would be allocated.
}

// A rank that shares its core only yields, since spinning would keep the other rank from running.
SpinPolicy Mailbox::spin_policy() {
  SpinPolicy policy = control_.spin_policy();
  if (avoid_shared_core()) policy.spin = {};
  return policy;
}

template <class Ready>
void Mailbox::wait(Ready ready) {
  if (ready()) return;
  const auto begin = wait_hook_ ? Clock::now() : Clock::time_point();
  if (!spinner_.spin(spin_policy(), ready)) {
    WaitScope waiting(*this, watchdog_);
    while (!rank_state().bell.sleep(ready, watchdog_ ? std::optional(tick) : std::nullopt))
      waiting.run_watchdog();
    avoid_shared_core();
  }
  if (wait_hook_) wait_hook_(begin);
}

void Mailbox::wait_polling(const std::function<void(const Poll&)>& wait) {
  WaitScope waiting(*this, watchdog_);
  wait([&] {
    rank_state().heartbeat.fetch_add(1, std::memory_order_relaxed);
    waiting.run_watchdog();
    check();
  });
}

void Mailbox::begin(std::uint64_t command) {
  command_ = command;
  alone_ = false;
  rank_state().started.store(command, std::memory_order_relaxed);
  participants_ = rank_state().participants;
  barriers_ = rank_state().first_barrier;
}

void Mailbox::post(std::span<const std::string_view> commands) {
  // Ranks miss barriers, in an aborted command or one that they did not get, so each command starts
  // the count afresh. No barrier is released without the master, so `released` is below this.
  const std::uint64_t first_barrier = barriers_ + 1;
  control_.reset_channels();
  avoid_shared_core();
  for (int rank = static_cast<int>(commands.size()) - 1; rank >= 0; --rank) {
    RankState& other = control_[rank];
    other.command = commands[rank];  // No reader is left: the master has seen every `done`.
    other.participants = static_cast<int>(commands.size());
    other.first_barrier = first_barrier;
    other.posted.store(command_ + 1);  // Pairs with the load in receive().
    other.bell.ring();
  }
  begin(command_ + 1);
}

bool Mailbox::all_done() const {
  return std::ranges::all_of(control_.rank_states().first(participants_).subspan(1),
                             [&](const RankState& other) { return other.done.load() == command_; });
}

bool Mailbox::collect() {
  wait([&] { return all_done() || control_.lost() >= 0; });
  return control_.lost() < 0;
}

std::string_view Mailbox::receive() {
  const auto posted = [&] { return rank_state().posted.load() != command_; };
  if (!spinner_.spin(spin_policy(), posted)) {
    while (!rank_state().bell.sleep(posted)) {
    }
    avoid_shared_core();
  }
  begin(rank_state().posted.load());
  return rank_state().command;
}

void Mailbox::barrier(int ranks) {
  if (barrier_hook_) barrier_hook_(false);
  rank_state().arrived.store(++barriers_, std::memory_order_relaxed);
  const auto is_released = [&] { return control_.released().load() >= barriers_; };
  if (control_.arrive(local_rank_, ranks)) {
    control_.released().store(barriers_);
    for (RankState& other : control_.rank_states().first(ranks)) other.bell.ring();
  } else {
    wait([&] { return is_released() || control_.aborted(command_); });
    if (!is_released()) throw Aborted{};
  }
  if (barrier_hook_) barrier_hook_(true);
}

Channel& Mailbox::channel_to(int rank) const {
  return control_.has_rank(rank) ? control_.channel(local_rank_, rank - control_.first_rank())
                                 : control_.proxy_queues()->outgoing(local_rank_, rank);
}

void Mailbox::fill(Channel& channel, ChannelMessage message, int peer) {
  channel.message = message;
  channel.full.store(true);  // Pairs with the load in peek(), or in the proxy thread.
  if (control_.has_rank(peer)) return control_[peer - control_.first_rank()].notify();
  control_.proxy_queues()->reduction_queue(local_rank_).channel_fills.fetch_add(1);
  control_.proxy_queues()->notify();
}

void Mailbox::start_send(int to, ChannelMessage message) { fill(channel_to(to), message, to); }

const ChannelMessage* Mailbox::peek(int from) const {
  const Channel& channel = control_.channel(from - control_.first_rank(), local_rank_);
  return channel.full.load() ? &channel.message : nullptr;
}

void Mailbox::acknowledge(int from) {
  const int sender = from - control_.first_rank();
  control_.channel(sender, local_rank_).full.store(false);  // Pairs with send_done().
  control_[sender].notify();
}

void Mailbox::start_remote_receive(int from, void* to, std::size_t bytes) {
  fill(control_.proxy_queues()->incoming(local_rank_, from), {to, bytes}, from);
}

bool Mailbox::remote_receive_done(int from) const {
  return !control_.proxy_queues()->incoming(local_rank_, from).full.load();
}

std::uint64_t Mailbox::await_channel_event(std::uint64_t seen) {
  wait([&] { return rank_state().channel_events.load() != seen || control_.aborted(command_); });
  const std::uint64_t events = rank_state().channel_events.load();
  if (events == seen) throw Aborted{};
  return events;
}

void Mailbox::finish(std::size_t reply_bytes) {
  rank_state().failed = false;
  rank_state().reply_bytes = reply_bytes;
  publish_done();
}

void Mailbox::finish_with_error(std::string_view message) {
  auto& error = rank_state().error;
  error[message.copy(error.data(), error.size() - 1)] = '\0';
  rank_state().failed = true;
  abort();
  publish_done();
}

void Mailbox::publish_done() {
  rank_state().done.store(command_);  // Pairs with the loads in all_done().
  // As in a barrier, the last worker to finish sees all the others, and wakes the master.
  if (local_rank_ != 0 && all_done()) control_[0].bell.ring();
}

}  // namespace tutti::detail
