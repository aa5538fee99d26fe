// Point-to-point messages, for Communicator::transfer. They go through the control block's channels
// within a host, and through the proxy queues between hosts.
//
// Each message is cut into chunks, and one chunk for each peer and direction is under way at a
// time. The loop polls all peers and never waits for a particular one, so two ranks that send to
// each other cannot deadlock.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// This class serves buffers in the arena, which peers can read in place. For other memory, a
// subclass overrides the three virtual functions to stage each chunk in the arena.
class PeerTransport {
 public:
  explicit PeerTransport(Mailbox& mailbox,
                         std::size_t chunk_bytes = std::numeric_limits<std::size_t>::max())
      : mailbox_(mailbox), chunk_bytes_(chunk_bytes) {}
  virtual ~PeerTransport() = default;

  void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives);

 private:
  // `pack` returns the address in the arena from which the peer may read a chunk. An incoming chunk
  // is written to `receive_address`, and `unpack` is called once it is there.
  virtual const void* pack(const SendItem& chunk) { return chunk.data; }
  virtual void* receive_address(const ReceiveItem& chunk) { return chunk.data; }
  virtual void unpack(const ReceiveItem& /*chunk*/) {}

  // The progress of the messages to or from one peer.
  struct Queue {
    int peer;
    std::size_t message = 0;  // The index of the current message.
    std::size_t done = 0;     // How many of its bytes have been moved.
    bool under_way = false;   // Whether its next chunk is in a channel.
  };
  template <class Message>
  void make_queues(std::span<const Message> messages, std::vector<Queue>& queues);
  template <class Message>
  void advance(std::span<const Message> messages, std::vector<Queue>& queues);
  // These move one chunk as far as they can without waiting, and return whether it is done.
  bool move(const SendItem& chunk, Queue& queue);
  bool move(const ReceiveItem& chunk, Queue& queue);

  Mailbox& mailbox_;
  std::size_t chunk_bytes_;
  std::vector<Queue> outgoing_, incoming_;
  std::vector<bool> has_queue_;  // Indexed by peer.
};

}  // namespace tutti::detail
