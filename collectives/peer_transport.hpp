// Carries the messages of a transfer through the channels of the control block, and of its gate.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <vector>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {

// As it stands it serves buffers in the arena. For others, a subclass says where each part of a
// message lies on its way. One part for each peer and direction is under way at a time.
class PeerTransport {
 public:
  explicit PeerTransport(Mailbox& mailbox,
                         std::size_t part = std::numeric_limits<std::size_t>::max())
      : mailbox_(mailbox), part_(part) {}
  virtual ~PeerTransport() = default;

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives);

 private:
  virtual const void* pack(const Sending& part) { return part.data; }
  virtual void* landing_place(const Receiving& part) { return part.data; }
  virtual void unpack(const Receiving& /*part*/) {}

  // How far the messages to or from one peer have got.
  struct Queue {
    int peer;
    std::size_t message = 0;
    std::size_t done = 0;
    bool under_way = false;
  };
  template <class Message>
  void line_up(std::span<const Message> messages, std::vector<Queue>& queues);
  template <class Message>
  void advance(std::span<const Message> messages, std::vector<Queue>& queues);
  bool move(const Sending& part, Queue& queue);
  bool move(const Receiving& part, Queue& queue);
  bool copy_from_sender(const Receiving& part);
  bool receive_through_proxy_queues(const Receiving& part, Queue& queue);

  Mailbox& mailbox_;
  std::size_t part_;
  std::vector<Queue> outgoing_, incoming_;
  std::vector<bool> lined_up_;  // By peer.
};

}  // namespace tutti::detail
