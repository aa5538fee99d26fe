// A team's notice control block in shared memory: who was told what, who has got how far, and who
// is gone. Each host has one. Here a rank is counted from the host's first, unless it says
// `team_rank`.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "shmem/doorbell.hpp"
#include "shmem/lifeline.hpp"

namespace tutti::detail {

class ProxyQueues;

// What a rank is doing, cheap enough to publish before every step. A reader may catch a mix of two
// texts, but it only reads those of ranks that are stuck or dead.
class Activity {
 public:
  using Text = std::array<std::uint64_t, 16>;
  static Text pack(std::string_view text);  // Cuts it to fit.

  void set(const Text& text) {
    for (std::size_t i = 0; i < text.size(); ++i)
      words_[i].store(text[i], std::memory_order_relaxed);
  }
  std::string get() const;

 private:
  std::array<std::atomic<std::uint64_t>, Text().size()> words_{};
};

// Where a rank's buffers are, for the others to use between two barriers.
struct Posting {
  const void* send;
  void* receive;
  bool operator==(const Posting&) const = default;
};

struct Parcel {
  const void* data;
  std::size_t bytes;
};

// From one rank to another. The sender fills it, and the receiver empties it.
struct alignas(alignment) Channel {
  std::atomic<bool> full = false;  // Publishes `parcel`.
  Parcel parcel{};
};

// One rank's part of the control block. Groups with different writers lie on different cache lines.
struct RankState {
  static constexpr std::size_t most_postings = 64;

  // Makes the seat of a process that has ended ready for a new one.
  void vacate();
  // For the master. The process may still be there, with its memory and its GPU, until `ended`.
  bool dead() { return ended.load() || lifeline.is_cut(); }
  bool finished() const { return done.load() == posted.load(); }
  bool busy() const { return !finished() && started.load() == posted.load(); }
  void notify() {
    mail.fetch_add(1);
    bell.ring();
  }
  bool held_up() const { return waiting.load() && !bell.unanswered(); }

  Doorbell bell;
  // Rises whenever a peer fills a channel to this rank, or empties one from it.
  alignas(alignment) std::atomic<std::uint64_t> mail = 0;

  // Written by the master, and only while `done` equals `posted`.
  alignas(alignment) std::atomic<std::uint64_t> posted = 0;  // The number of the latest command.
  std::string_view command;
  std::uint64_t first_barrier = 0;  // Above any count that an aborted command left behind.

  // Written by the rank. `done` publishes `failed`, `reply_bytes` and `error`.
  alignas(alignment) std::atomic<std::uint64_t> done = 0;
  bool failed = false;
  std::size_t reply_bytes = 0;
  alignas(alignment) std::atomic<std::uint64_t> arrived = 0;  // The latest barrier reached.
  std::array<Posting, most_postings> postings{};
  alignas(alignment) std::atomic<bool> waiting = false;  // Asleep until another rank catches up.
  std::atomic<std::uint64_t> started = 0;                // The latest command that it has taken up.
  std::atomic<bool> draining = false;    // It has given up, and waits for its device to stop.
  std::atomic<std::uint64_t> pulse = 0;  // Rises while it waits for its GPU, unless it is stopped.
  Activity activity;
  std::array<char, 2048> error{};
  std::atomic<int> frame_count = 0;  // Of the backtrace that a crash left.
  std::array<void*, 32> frames{};

  // Where the rank last waited, or -1. It seldom changes, so every rank can afford to read it.
  alignas(alignment) std::atomic<int> core = -1;

  // Written by the supervisor. `ended` publishes `wait_status`.
  alignas(alignment) std::atomic<int> pid = 0;
  std::atomic<bool> ended = false;
  int wait_status = 0;
  Lifeline lifeline;
};

class alignas(alignment) ControlBlock {
 public:
  static std::size_t bytes_for(int size) {
    return sizeof(ControlBlock) + sizeof(RankState) * size + sizeof(Channel) * size * size;
  }
  static ControlBlock& create(void* memory, int size, Patience patience,
                              ProxyQueues* proxy_queues = nullptr);

  int size() const { return size_; }
  ProxyQueues* proxy_queues() const {
    return proxy_queues_;
  }  // Null if the team is all on this host.
  int first_rank() const { return first_rank_; }
  int team_size() const { return team_size_; }
  bool has_rank(int team_rank) const {
    return team_rank >= first_rank_ && team_rank < first_rank_ + size_;
  }
  Patience patience() const { return patience_; }
  std::span<RankState> rank_states() {
    return {reinterpret_cast<RankState*>(this + 1), static_cast<std::size_t>(size_)};
  }
  RankState& operator[](int rank) { return rank_states()[rank]; }
  Channel& channel(int from, int to) { return channels()[from * size_ + to]; }
  // Empties the channels, if a command has failed since. No rank may be in a command.
  void tidy();

  // Makes every wait of this command, and of those before it, give up.
  void abort(std::uint64_t command);
  bool aborted(std::uint64_t command) const { return aborted_.load() >= command || lost() >= 0; }

  // Makes every wait give up until `forget_loss`. The first loss is the one remembered.
  void report_loss(int rank);
  int lost() const { return lost_.load(); }  // A rank, or -1.
  void forget_loss() { lost_.store(-1); }

  // The rank that holds up the others: unfinished, not held up itself, and at the earliest barrier.
  int rank_behind();
  // Whether a command is under way, and some rank can do nothing more without another.
  bool someone_is_held_up();
  // Changes whenever any rank passes a barrier, moves a parcel or finishes a command.
  std::uint64_t progress();
  std::uint64_t mail();  // Changes whenever a parcel moves.

 private:
  ControlBlock(int size, Patience patience, ProxyQueues* proxy_queues);
  std::span<Channel> channels() {
    return {reinterpret_cast<Channel*>(rank_states().data() + size_), rank_states().size() * size_};
  }
  void wake_everyone();

  int size_;
  int first_rank_;
  int team_size_;
  ProxyQueues* proxy_queues_;
  Patience patience_;
  std::atomic<int> lost_ = -1;
  std::atomic<std::uint64_t> aborted_ = 0;
  std::atomic<bool> untidy_ = false;
};

}  // namespace tutti::detail
