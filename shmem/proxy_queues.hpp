// Where a host's ranks leave their work for other hosts. Only the master's process has the network,
// so a thread of that, the proxy thread, does the work on the ranks' own buffers.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "core/reduce_op.hpp"
#include "shmem/control_block.hpp"
#include "shmem/topology.hpp"

namespace tutti::detail {

// Elements to fold, in place, with those of other hosts.
struct Subtotal {
  void* data;
  std::int64_t count;
  DType dtype;
  ReduceOp reduce_op;
  int divisor = 1;          // Of a sum of floats.
  bool compressed = false;  // An f32 sum that travels in 16 bits.
};

// One rank's queue of reductions, each for a group whose first member on this host it is.
struct Desk {
  struct Entry {
    Subtotal subtotal;
    Group group;
    std::size_t batch;  // How many entries from this one on travel together.
  };
  static constexpr std::size_t most_in_batch = 64;

  Entry& operator[](std::uint64_t number) { return entries[number % entries.size()]; }

  alignas(alignment) std::atomic<std::uint64_t> calls = 0;  // Rises when the rank fills a channel.
  std::atomic<std::uint64_t> posted = 0;                    // Publishes the entries.
  alignas(alignment) std::atomic<std::uint64_t> done = 0;   // Written by the proxy thread.
  std::array<Entry, 4 * most_in_batch> entries{};
};

class alignas(alignment) ProxyQueues {
 public:
  static std::size_t bytes_for(Topology topology);
  static ProxyQueues& create(void* memory, Topology topology, bool compresses);

  const Topology& topology() const { return topology_; }
  bool compresses() const { return compresses_; }  // Gradients.

  // A seat is a rank's place on this host's control block. Both kinds of channel are filled by the
  // rank, and emptied by the proxy thread: once it has sent the parcel, or has received into it.
  Desk& desk(int rank_state) { return desks_[rank_state]; }
  Channel& outgoing(int rank_state, int to) {
    return channels_[2 * (rank_state * topology_.team_size() + to)];
  }
  Channel& incoming(int rank_state, int from) { return (&outgoing(rank_state, from))[1]; }
  void clear();  // After a command has failed.

  // The proxy thread sleeps on the bell while the count of calls stands still.
  void call();
  void call_regardless();  // Even if a caller has died as it rang.
  std::atomic<std::uint64_t> calls = 0;
  Doorbell bell;

 private:
  ProxyQueues() = default;

  Topology topology_;
  bool compresses_ = false;
  std::span<Desk> desks_;
  std::span<Channel> channels_;
};

}  // namespace tutti::detail
