// The control block is the shared memory through which the ranks of one host coordinate: which
// command each was given, how far it has got, and whether it is alive. This file has the layout and
// says who writes each field. Ranks act on it through a Mailbox (mailbox.hpp), which states the
// protocols. In the arena it lies as
//   ControlBlock | RankState for each rank | Channel for each pair (sender, receiver)
//
// A "local rank" counts from this host's first rank, so the master is local rank 0. A "team rank"
// counts over all hosts. Atomics are sequentially consistent unless marked, as Doorbell requires.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "shmem/doorbell.hpp"
#include "shmem/liveness_mutex.hpp"

namespace tutti::detail {

class ProxyQueues;

// A short text that says what a rank is doing, for messages about stalls and deaths. It is cheap
// enough to set before every step. Nothing orders its words, so a reader could see a mix of two
// texts. That is harmless, since it is read only for a rank that is stuck or dead.
class Activity {
 public:
  using Text = std::array<std::uint64_t, 16>;
  static Text pack(std::string_view text);  // Truncates the text to fit.

  void set(const Text& text) {
    for (std::size_t i = 0; i < text.size(); ++i)
      words_[i].store(text[i], std::memory_order_relaxed);
  }
  std::string get() const;

 private:
  std::array<std::atomic<std::uint64_t>, Text().size()> words_{};
};

// The addresses of one rank's buffers for one item of a collective. The other members of the group
// use the buffers in place, between the collective's two barriers.
struct PublishedBuffers {
  const void* send;
  void* receive;
  bool operator==(const PublishedBuffers&) const = default;
};

// What a Channel carries: the address and size of bytes in the arena, not the bytes themselves.
struct ChannelMessage {
  const void* data;
  std::size_t bytes;
};

// A one-slot queue from one rank to another. The sender writes `message` only while `full` is
// false, and then sets `full`. The receiver reads the bytes only while `full` is true, and then
// clears it, which hands the slot and the bytes back to the sender. If either dies or gives up, the
// channel may stay full until ControlBlock::reset_channels.
struct alignas(alignment) Channel {
  std::atomic<bool> full = false;
  ChannelMessage message{};
};

// One rank's state. Fields with different writers lie on different cache lines.
struct RankState {
  // How many items of a collective a rank can publish at once. Longer lists go in rounds.
  static constexpr std::size_t most_published = 64;

  // The master calls this before it asks for a new process in place of one that has ended.
  void reset_for_new_process();
  // Only the master may call this. A dead rank runs no more code, but its process may hold its
  // memory and its GPU until `ended` is set.
  bool dead() { return ended.load() || liveness.owner_died(); }
  bool finished() const { return done.load() == posted.load(); }
  bool busy() const { return !finished() && started.load() == posted.load(); }
  // Tells this rank that one of its channels, or its reduction queue, has moved on.
  void notify() {
    channel_events.fetch_add(1);
    bell.ring();
  }
  // Whether the rank waits for something else, and has not yet been told to go on.
  bool blocked() const { return waiting.load() && !bell.wake_pending(); }

  // The rank sleeps on this in every wait. Ranks, the proxy thread and the supervisor ring it.
  Doorbell bell;
  // Incremented by notify(), after the change that it announces. Pairs with the loads in
  // Mailbox::progress_until.
  alignas(alignment) std::atomic<std::uint64_t> channel_events = 0;

  // The master writes this group, and only while `done` equals `posted`. `posted` is the number of
  // the latest command. Storing it publishes the other fields to Mailbox::receive.
  alignas(alignment) std::atomic<std::uint64_t> posted = 0;
  std::string_view command;         // Serialized, in the arena.
  int participants = 0;             // The first so many ranks have this command.
  std::uint64_t first_barrier = 0;  // Where the barrier count starts: see Mailbox::post.

  // The rank itself writes all fields from here to `core`. `done` is the number of the last command
  // that it finished. Storing it publishes `failed`, `reply_bytes` and `error` to Mailbox::collect.
  alignas(alignment) std::atomic<std::uint64_t> done = 0;
  bool failed = false;
  std::size_t reply_bytes = 0;
  // The number of the latest barrier that the rank has reached, by which a straggler is found.
  alignas(alignment) std::atomic<std::uint64_t> arrived = 0;
  alignas(alignment) std::array<PublishedBuffers, most_published> published{};
  // The fields from here to `frames` serve to detect and describe stalls, errors and deaths.
  // `waiting` is set while the rank sleeps until another catches up, or waits for its GPU.
  alignas(alignment) std::atomic<bool> waiting = false;
  std::atomic<std::uint64_t> started = 0;    // The latest command that it has begun.
  std::atomic<bool> draining = false;        // It commits, or waits for its device after a failure.
  std::atomic<std::uint64_t> heartbeat = 0;  // Rises while it waits for its GPU and is running.
  Activity activity;
  std::array<char, 8192> error{};    // It has room for an interpreter's traceback.
  std::atomic<int> frame_count = 0;  // Publishes `frames`, the backtrace of a crash.
  std::array<void*, 32> frames{};

  // The core on which the rank should run, or -1. The master sets it before the rank starts.
  int home_core = -1;
  // The core on which the rank last waited, or -1. This is only a hint, so accesses are relaxed. It
  // seldom changes, so every rank can afford to read it.
  alignas(alignment) std::atomic<int> core = -1;

  // If this is the first rank of a group, how many of that group are at the current barrier.
  alignas(alignment) std::atomic<int> group_arrivals = 0;

  // A new process stores its own `pid`. When the supervisor has reaped it, the supervisor writes
  // `wait_status` and then sets `ended`, which publishes that to the master.
  alignas(alignment) std::atomic<int> pid = 0;
  std::atomic<bool> ended = false;
  int wait_status = 0;
  LivenessMutex liveness;
};

class alignas(alignment) ControlBlock {
 public:
  static std::size_t bytes_for(int size) {
    return sizeof(ControlBlock) + sizeof(RankState) * size + sizeof(Channel) * size * size;
  }
  // Constructs the block in `memory`, which holds `bytes_for(size)` bytes. `size` is the number of
  // ranks on this host.
  static ControlBlock& create(void* memory, int size, SpinPolicy policy,
                              ProxyQueues* proxy_queues = nullptr);

  int size() const { return size_; }
  // Null if the whole team is on this host.
  ProxyQueues* proxy_queues() const { return proxy_queues_; }
  int first_rank() const { return first_rank_; }
  int team_size() const { return team_size_; }
  bool has_rank(int team_rank) const {
    return team_rank >= first_rank_ && team_rank < first_rank_ + size_;
  }
  SpinPolicy spin_policy() const { return spin_policy_; }
  std::span<RankState> rank_states() {
    return {reinterpret_cast<RankState*>(this + 1), static_cast<std::size_t>(size_)};
  }
  RankState& operator[](int local_rank) { return rank_states()[local_rank]; }
  // `from` and `to` are local ranks.
  Channel& channel(int from, int to) { return channels()[from * size_ + to]; }
  // Empties the channels and the barrier if a command has failed since the last time. The master
  // calls it between commands, when no rank uses them.
  void reset_channels();

  // Counts a rank in at a barrier of the first `ranks` ranks, and returns true to the last of them.
  // Neighbours, who share a cache, count in groups, and the last of each group counts for it. So no
  // cache line goes round more than a few cores. Whoever completes a count sets it back to zero.
  bool arrive(int local_rank, int ranks);
  // The number of the latest barrier that all have reached. The last rank stores it.
  std::atomic<std::uint64_t>& released() { return released_; }

  // Makes every wait in this command, and in earlier ones, give up. Any rank or the proxy thread
  // may call it. The aborted number only grows, so it needs no reset and a late abort cannot hit
  // the next command.
  void abort(std::uint64_t command);
  bool aborted(std::uint64_t command) const { return aborted_.load() >= command || lost() >= 0; }

  // Makes every wait give up, in any command, until the master calls `clear_loss`. The supervisor
  // or the master calls it for a rank that has died or stalled. Only the first loss is remembered.
  void report_loss(int local_rank);
  int lost() const { return lost_.load(); }  // A local rank, or -1.
  void clear_loss() { lost_.store(-1); }

  // The rest is for detecting stalls. Each reads a snapshot that may be out of date at once.
  //
  // Returns the local rank that most likely holds up the others. It prefers an unfinished rank,
  // then one that is not blocked itself, then the one at the earliest barrier.
  int find_straggler();
  // Whether a command is under way, and some rank can do nothing more without another.
  bool any_rank_blocked();
  // A number that changes whenever a rank reaches a barrier, moves a message or finishes a command.
  std::uint64_t progress();
  std::uint64_t channel_events();  // The sum over all ranks.

 private:
  ControlBlock(int size, SpinPolicy policy, ProxyQueues* proxy_queues);
  std::span<Channel> channels() {
    return {reinterpret_cast<Channel*>(rank_states().data() + size_), rank_states().size() * size_};
  }
  void wake_everyone();

  int size_;
  int first_rank_;
  int team_size_;
  ProxyQueues* proxy_queues_;
  SpinPolicy spin_policy_;
  alignas(alignment) std::atomic<int> groups_arrived_ = 0;
  alignas(alignment) std::atomic<std::uint64_t> released_ = 0;
  alignas(alignment) std::atomic<int> lost_ = -1;
  // The number of the latest command that was aborted.
  std::atomic<std::uint64_t> aborted_ = 0;
  std::atomic<bool> channels_stale_ = false;  // Set before `aborted_` or `lost_` changes.
};

}  // namespace tutti::detail
