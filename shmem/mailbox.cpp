#include "shmem/mailbox.hpp"

#include <algorithm>
#include <utility>

#include "core/machine.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {
namespace {

// Shows a rank as waiting, and times the wait for its watch.
class Waiting {
 public:
  Waiting(const Mailbox& mailbox, const Mailbox::Watch& watch)
      : control_(mailbox.control()), rank_state_(mailbox.rank_state()), watch_(watch) {
    rank_state_.waiting.store(true);
  }
  Waiting(const Waiting&) = delete;
  ~Waiting() { rank_state_.waiting.store(false); }

  void look() {
    const auto now = Clock::now();
    if (!watch_ || now - last_ < Mailbox::tick / 2) return;
    // A gap far longer than a tick means Ctrl-Z or a debugger, not a slow worker.
    waited_ += std::min<Clock::duration>(now - std::exchange(last_, now), 2 * Mailbox::tick);
    // While parcels move, say along a pipeline, the team is not waiting for any one rank.
    if (const auto mail = control_.mail(); std::exchange(mail_, mail) != mail) waited_ = {};
    watch_(waited_);
  }

 private:
  ControlBlock& control_;
  RankState& rank_state_;
  const Mailbox::Watch& watch_;
  Clock::time_point last_ = Clock::now();
  Clock::duration waited_{};
  std::uint64_t mail_ = watch_ ? control_.mail() : 0;
};

}  // namespace

Mailbox::Mailbox(ControlBlock& control, int rank_state, Watch watch)
    : control_(control),
      rank_state_(rank_state),
      watch_(std::move(watch)),
      command_(control[rank_state].done.load()) {}

// Even with a core for each, the kernel often wakes a rank on the core of the one that woke it, and
// leaves them there for long. So a rank that finds company moves. Unlike pinning, that leaves the
// kernel free to make room for other programs. Returns whether it still has company.
bool Mailbox::keep_apart() {
  constexpr auto least_stay = std::chrono::milliseconds(20);  // On a busy machine moving is no use.
  if (control_.patience().spin == Clock::duration::zero()) return true;
  const auto ranks_on = [&](int core) {
    return std::ranges::count_if(control_.rank_states(), [&](const RankState& other) {
      return other.core.load(std::memory_order_relaxed) == core;
    });
  };
  const int core = sched_getcpu();
  if (rank_state().core.load(std::memory_order_relaxed) != core)
    rank_state().core.store(core, std::memory_order_relaxed);
  if (core < 0 || ranks_on(core) == 1) return false;
  if (Clock::now() - moved_at_ < least_stay) return true;
  moved_at_ = Clock::now();
  return !move_to_core([&](int other) {
    if (ranks_on(other) > 0) return false;
    rank_state().core.store(other,
                            std::memory_order_relaxed);  // First, so that no other rank follows.
    return true;
  });
}

// To spin against a rank on the same core would only keep it from running.
Patience Mailbox::patience() {
  return keep_apart() ? Patience{{}, control_.patience().yield} : control_.patience();
}

template <class Ready>
void Mailbox::wait(Ready ready) {
  if (ready()) return;
  const auto begin = wait_hook_ ? Clock::now() : Clock::time_point();
  spin_then_sleep(ready);
  if (wait_hook_) wait_hook_(begin);
}

template <class Ready>
void Mailbox::spin_then_sleep(Ready ready) {
  if (Doorbell::spin(patience(), ready)) return;
  Waiting waiting(*this, watch_);
  while (!rank_state().bell.sleep(ready, watch_ ? std::optional(tick) : std::nullopt))
    waiting.look();
  keep_apart();
}

void Mailbox::wait_outside(const std::function<void(const Poll&)>& wait) {
  Waiting waiting(*this, watch_);
  wait([&] {
    rank_state().pulse.fetch_add(1, std::memory_order_relaxed);
    waiting.look();
    check();
  });
}

void Mailbox::begin(std::uint64_t command) {
  command_ = command;
  alone_ = false;
  rank_state().started.store(command, std::memory_order_relaxed);
  barriers_ = rank_state().first_barrier;
}

void Mailbox::post(std::span<const std::string_view> commands) {
  // No rank gets more than one barrier ahead of the master, even in a command that was aborted:
  // a barrier takes the whole host, and smaller groups meet by parcels.
  const std::uint64_t first_barrier = barriers_ + 1;
  control_.tidy();
  keep_apart();
  for (int rank = control_.size() - 1; rank >= 0; --rank) {
    RankState& other = control_[rank];
    other.command = commands[rank];  // No reader is left: collect() saw every `done`.
    other.first_barrier = first_barrier;
    other.posted.store(command_ + 1);  // Pairs with the load in receive().
    other.bell.ring();
  }
  begin(command_ + 1);
}

bool Mailbox::all_done() const {
  return std::ranges::all_of(control_.rank_states().subspan(1),
                             [&](const RankState& other) { return other.done.load() == command_; });
}

bool Mailbox::collect() {
  wait([&] { return all_done() || control_.lost() >= 0; });
  return control_.lost() < 0;
}

std::string_view Mailbox::receive() {
  const auto posted = [&] { return rank_state().posted.load() != command_; };
  if (!Doorbell::spin(patience(), posted)) {
    while (!rank_state().bell.sleep(posted)) {
    }
    keep_apart();
  }
  begin(rank_state().posted.load());
  return rank_state().command;
}

void Mailbox::barrier() {
  rank_state().arrived.store(++barriers_);
  std::size_t seen = 0;  // Counts only grow, so a rank that has arrived needs no second look.
  const auto all_arrived = [&, rank_states = control_.rank_states()] {
    while (seen < rank_states.size() && rank_states[seen].arrived.load() >= barriers_) ++seen;
    return seen == rank_states.size();
  };
  if (all_arrived()) {  // The last to arrive is sure to see all the others.
    for (RankState& other : control_.rank_states()) other.bell.ring();
    return;
  }
  wait([&] { return all_arrived() || control_.aborted(command_); });
  if (!all_arrived()) throw Aborted{};
}

Channel& Mailbox::channel_to(int rank) const {
  return control_.has_rank(rank) ? control_.channel(rank_state_, rank - control_.first_rank())
                                 : control_.proxy_queues()->outgoing(rank_state_, rank);
}

void Mailbox::fill(Channel& channel, Parcel parcel, int peer) {
  channel.parcel = parcel;
  channel.full.store(true);  // Pairs with the load in offered(), or the proxy thread's.
  if (control_.has_rank(peer)) return control_[peer - control_.first_rank()].notify();
  control_.proxy_queues()->desk(rank_state_).calls.fetch_add(1);
  control_.proxy_queues()->call();
}

void Mailbox::offer(int to, Parcel parcel) { fill(channel_to(to), parcel, to); }

const Parcel* Mailbox::offered(int from) const {
  const Channel& channel = control_.channel(from - control_.first_rank(), rank_state_);
  return channel.full.load() ? &channel.parcel : nullptr;
}

void Mailbox::take(int from) {
  const int sender = from - control_.first_rank();
  control_.channel(sender, rank_state_).full.store(false);  // Pairs with the load in was_taken().
  control_[sender].notify();
}

void Mailbox::ask(int from, void* to, std::size_t bytes) {
  fill(control_.proxy_queues()->incoming(rank_state_, from), {to, bytes}, from);
}

bool Mailbox::was_brought(int from) const {
  return !control_.proxy_queues()->incoming(rank_state_, from).full.load();
}

std::uint64_t Mailbox::await_mail(std::uint64_t seen) {
  wait([&] { return rank_state().mail.load() != seen || control_.aborted(command_); });
  const std::uint64_t mail = rank_state().mail.load();
  if (mail == seen) throw Aborted{};
  return mail;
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
  if (rank_state_ != 0 && all_done()) control_[0].bell.ring();
}

}  // namespace tutti::detail
