// The queues in shared memory through which a host's ranks reach other hosts. Only the master's
// process has joined MPI, so its proxy thread (hosts/proxy_thread.hpp) does the networking for
// every rank, directly on the ranks' buffers in the arena. A rank has a queue of reductions and,
// for each rank of the team, an outgoing and an incoming Channel.
//
// Invariants:
// - Every queue and channel has one producer, its rank, and one consumer, the proxy thread.
// - The rank fills a channel of either direction with the address of a buffer. The proxy thread
//   empties it once it has sent that buffer, or received into it. The rank leaves the buffer alone
//   in between, and likewise a reduction's buffer until `done` has passed its entry.
// - After each change the rank calls notify(), and the proxy thread calls RankState::notify().
// - A rank that dies has either published its work whole or not at all. Its buffers outlive it, so
//   the proxy thread can safely go on until it sees the loss. The master then calls clear().
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "core/reduce_op.hpp"
#include "shmem/control_block.hpp"
#include "shmem/topology.hpp"

namespace tutti::detail {

// One host's partial result of a reduction. It is reduced in place with those of the other hosts.
struct PartialResult {
  void* data;
  std::int64_t count;
  DType dtype;
  ReduceOp reduce_op;
  int divisor = 1;          // A sum of floats is divided by this, to give an average.
  bool compressed = false;  // If so, this is an f32 sum that travels as bfloat16.
};

// A ring buffer of the reductions that one rank asks for, as the leader of a group on this host
// (collectives/hierarchical.cpp). Entry numbers only grow. Those from `done` up to
// `posted` belong to the proxy thread, and the rank may overwrite the others.
struct ReductionQueue {
  struct Entry {
    PartialResult partial;
    Group group;
    std::size_t batch;  // How many entries, from this one on, go into one all-reduce.
  };
  static constexpr std::size_t most_in_batch = 64;

  Entry& operator[](std::uint64_t number) { return entries[number % entries.size()]; }

  // The rank increments this after it fills a channel, so that the proxy thread need not scan the
  // channels of a rank whose count has not changed.
  alignas(alignment) std::atomic<std::uint64_t> channel_fills = 0;
  std::atomic<std::uint64_t> posted = 0;  // Stored by the rank. Publishes the entries.
  // Advanced by the proxy thread. Publishes the results to the rank.
  alignas(alignment) std::atomic<std::uint64_t> done = 0;
  std::array<Entry, 4 * most_in_batch> entries{};
};

class alignas(alignment) ProxyQueues {
 public:
  static std::size_t bytes_for(Topology topology);
  // Constructs the queues in `memory`, which holds `bytes_for(topology)` bytes.
  static ProxyQueues& create(void* memory, Topology topology, bool compresses);

  const Topology& topology() const { return topology_; }
  bool compresses() const { return compresses_; }  // Whether gradients travel as bfloat16.

  ReductionQueue& reduction_queue(int local_rank) { return reductions_[local_rank]; }
  // `to` and `from` are team ranks.
  Channel& outgoing(int local_rank, int to) {
    return channels_[2 * (local_rank * topology_.team_size() + to)];
  }
  Channel& incoming(int local_rank, int from) { return (&outgoing(local_rank, from))[1]; }
  // Drops all queued work after a failed command. No rank may be in a command, and the proxy thread
  // must be idle.
  void clear();

  // These two wake the proxy thread, which sleeps on `bell` while `notifications` stays the same.
  void notify();
  void force_notify();  // Works even if a rank died in notify(): see Doorbell::force_ring.
  std::atomic<std::uint64_t> notifications = 0;
  Doorbell bell;

 private:
  ProxyQueues() = default;

  Topology topology_;
  bool compresses_ = false;
  std::span<ReductionQueue> reductions_;
  std::span<Channel> channels_;
};

}  // namespace tutti::detail
