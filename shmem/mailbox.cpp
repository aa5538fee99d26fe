#include "shmem/mailbox.hpp"

#include <algorithm>
#include <utility>

#include "core/machine.hpp"
#include "shmem/gate.hpp"

namespace tutti::detail {
namespace {

// Shows a rank as waiting, and times the wait for its watch.
class Waiting {
 public:
  Waiting(const Mailbox& mailbox, const Mailbox::Watch& watch)
      : board_(mailbox.board()), seat_(mailbox.seat()), watch_(watch) {
    seat_.waiting.store(true);
  }
  Waiting(const Waiting&) = delete;
  ~Waiting() { seat_.waiting.store(false); }

  void look() {
    const auto now = Clock::now();
    if (!watch_ || now - last_ < Mailbox::tick / 2) return;
    // A gap far longer than a tick means Ctrl-Z or a debugger, not a slow worker.
    waited_ += std::min<Clock::duration>(now - std::exchange(last_, now), 2 * Mailbox::tick);
    // While parcels move, say along a pipeline, the team is not waiting for any one rank.
    if (const auto mail = board_.mail(); std::exchange(mail_, mail) != mail) waited_ = {};
    watch_(waited_);
  }

 private:
  Board& board_;
  Seat& seat_;
  const Mailbox::Watch& watch_;
  Clock::time_point last_ = Clock::now();
  Clock::duration waited_{};
  std::uint64_t mail_ = watch_ ? board_.mail() : 0;
};

}  // namespace

Mailbox::Mailbox(Board& board, int seat, Watch watch)
    : board_(board), seat_(seat), watch_(std::move(watch)), command_(board[seat].done.load()) {}

// Even with a core for each, the kernel often wakes a rank on the core of the one that woke it, and
// leaves them there for long. So a rank that finds company moves. Unlike pinning, that leaves the
// kernel free to make room for other programs. Returns whether it still has company.
bool Mailbox::keep_apart() {
  constexpr auto least_stay = std::chrono::milliseconds(20);  // On a busy machine moving is no use.
  if (board_.patience().spin == Clock::duration::zero()) return true;
  const auto ranks_on = [&](int core) {
    return std::ranges::count_if(board_.seats(), [&](const Seat& other) {
      return other.core.load(std::memory_order_relaxed) == core;
    });
  };
  const int core = sched_getcpu();
  if (seat().core.load(std::memory_order_relaxed) != core)
    seat().core.store(core, std::memory_order_relaxed);
  if (core < 0 || ranks_on(core) == 1) return false;
  if (Clock::now() - moved_at_ < least_stay) return true;
  moved_at_ = Clock::now();
  return !move_to_core([&](int other) {
    if (ranks_on(other) > 0) return false;
    seat().core.store(other, std::memory_order_relaxed);  // First, so that no other rank follows.
    return true;
  });
}

// To spin against a rank on the same core would only keep it from running.
Patience Mailbox::patience() {
  return keep_apart() ? Patience{{}, board_.patience().yield} : board_.patience();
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
  while (!seat().bell.sleep(ready, watch_ ? std::optional(tick) : std::nullopt)) waiting.look();
  keep_apart();
}

void Mailbox::wait_outside(const std::function<void(const Poll&)>& wait) {
  Waiting waiting(*this, watch_);
  wait([&] {
    seat().pulse.fetch_add(1, std::memory_order_relaxed);
    waiting.look();
    check();
  });
}

void Mailbox::begin(std::uint64_t command) {
  command_ = command;
  alone_ = false;
  seat().started.store(command, std::memory_order_relaxed);
  barriers_ = seat().first_barrier;
}

void Mailbox::post(std::span<const std::string_view> commands) {
  // No rank gets more than one barrier ahead of the master, even in a command that was aborted:
  // a barrier takes the whole host, and smaller groups meet by parcels.
  const std::uint64_t first_barrier = barriers_ + 1;
  board_.tidy();
  keep_apart();
  for (int rank = board_.size() - 1; rank >= 0; --rank) {
    Seat& other = board_[rank];
    other.command = commands[rank];  // No reader is left: collect() saw every `done`.
    other.first_barrier = first_barrier;
    other.posted.store(command_ + 1);  // Pairs with the load in receive().
    other.bell.ring();
  }
  begin(command_ + 1);
}

bool Mailbox::all_done() const {
  return std::ranges::all_of(board_.seats().subspan(1),
                             [&](const Seat& other) { return other.done.load() == command_; });
}

bool Mailbox::collect() {
  wait([&] { return all_done() || board_.lost() >= 0; });
  return board_.lost() < 0;
}

std::string_view Mailbox::receive() {
  const auto posted = [&] { return seat().posted.load() != command_; };
  if (!Doorbell::spin(patience(), posted)) {
    while (!seat().bell.sleep(posted)) {
    }
    keep_apart();
  }
  begin(seat().posted.load());
  return seat().command;
}

void Mailbox::barrier() {
  seat().arrived.store(++barriers_);
  std::size_t seen = 0;  // Counts only grow, so a rank that has arrived needs no second look.
  const auto all_arrived = [&, seats = board_.seats()] {
    while (seen < seats.size() && seats[seen].arrived.load() >= barriers_) ++seen;
    return seen == seats.size();
  };
  if (all_arrived()) {  // The last to arrive is sure to see all the others.
    for (Seat& other : board_.seats()) other.bell.ring();
    return;
  }
  wait([&] { return all_arrived() || board_.aborted(command_); });
  if (!all_arrived()) throw Aborted{};
}

Channel& Mailbox::channel_to(int rank) const {
  return board_.has_rank(rank) ? board_.channel(seat_, rank - board_.first_rank())
                               : board_.gate()->outgoing(seat_, rank);
}

void Mailbox::fill(Channel& channel, Parcel parcel, int peer) {
  channel.parcel = parcel;
  channel.full.store(true);  // Pairs with the load in offered(), or the relay's.
  if (board_.has_rank(peer)) return board_[peer - board_.first_rank()].notify();
  board_.gate()->desk(seat_).calls.fetch_add(1);
  board_.gate()->call();
}

void Mailbox::offer(int to, Parcel parcel) { fill(channel_to(to), parcel, to); }

const Parcel* Mailbox::offered(int from) const {
  const Channel& channel = board_.channel(from - board_.first_rank(), seat_);
  return channel.full.load() ? &channel.parcel : nullptr;
}

void Mailbox::take(int from) {
  const int sender = from - board_.first_rank();
  board_.channel(sender, seat_).full.store(false);  // Pairs with the load in was_taken().
  board_[sender].notify();
}

void Mailbox::ask(int from, void* to, std::size_t bytes) {
  fill(board_.gate()->incoming(seat_, from), {to, bytes}, from);
}

bool Mailbox::was_brought(int from) const {
  return !board_.gate()->incoming(seat_, from).full.load();
}

std::uint64_t Mailbox::await_mail(std::uint64_t seen) {
  wait([&] { return seat().mail.load() != seen || board_.aborted(command_); });
  const std::uint64_t mail = seat().mail.load();
  if (mail == seen) throw Aborted{};
  return mail;
}

void Mailbox::finish(std::size_t reply_bytes) {
  seat().failed = false;
  seat().reply_bytes = reply_bytes;
  publish_done();
}

void Mailbox::finish_with_error(std::string_view message) {
  auto& error = seat().error;
  error[message.copy(error.data(), error.size() - 1)] = '\0';
  seat().failed = true;
  abort();
  publish_done();
}

void Mailbox::publish_done() {
  seat().done.store(command_);  // Pairs with the loads in all_done().
  if (seat_ != 0 && all_done()) board_[0].bell.ring();
}

}  // namespace tutti::detail
