#include "collectives/peer_transport.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

void PeerTransport::transfer(std::span<const SendItem> sends,
                             std::span<const ReceiveItem> receives) {
  make_queues(sends, outgoing_);
  make_queues(receives, incoming_);
  mailbox_.progress_until([&] {
    advance(sends, outgoing_);
    advance(receives, incoming_);
    return outgoing_.empty() && incoming_.empty();
  });
}

template <class Message>
void PeerTransport::make_queues(std::span<const Message> messages, std::vector<Queue>& queues) {
  queues.clear();
  has_queue_.assign(mailbox_.team_size(), false);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const int peer = messages[i].peer;
    ensure(peer >= 0 && peer < mailbox_.team_size());
    if (!has_queue_[peer]) queues.push_back({peer, i});
    has_queue_[peer] = true;
  }
}

template <class Message>
void PeerTransport::advance(std::span<const Message> messages, std::vector<Queue>& queues) {
  for (Queue& queue : queues) {
    while (queue.message < messages.size()) {
      const Message& message = messages[queue.message];
      if (message.peer != queue.peer || queue.done == message.bytes) {
        queue = {queue.peer, queue.message + 1};
        continue;
      }
      const std::size_t bytes = std::min(chunk_bytes_, message.bytes - queue.done);
      if (!move(message.chunk(queue.done, bytes), queue)) break;
      queue = {queue.peer, queue.message, queue.done + bytes};
    }
  }
  std::erase_if(queues, [&](const Queue& queue) { return queue.message == messages.size(); });
}

bool PeerTransport::move(const SendItem& chunk, Queue& queue) {
  if (!std::exchange(queue.under_way, true))
    mailbox_.start_send(chunk.peer, {pack(chunk), chunk.bytes});
  return mailbox_.send_done(chunk.peer);
}

bool PeerTransport::move(const ReceiveItem& chunk, Queue& queue) {
  if (mailbox_.control().has_rank(chunk.peer)) {
    const ChannelMessage* sent = mailbox_.peek(chunk.peer);
    if (sent == nullptr) return false;
    if (sent->bytes != chunk.bytes)
      fail("rank ", chunk.peer, " sent ", sent->bytes, " bytes where ", chunk.bytes, " were due");
    copy_bytes(receive_address(chunk), sent->data, chunk.bytes);
    mailbox_.acknowledge(chunk.peer);
  } else {
    if (!std::exchange(queue.under_way, true))
      mailbox_.start_remote_receive(chunk.peer, receive_address(chunk), chunk.bytes);
    if (!mailbox_.remote_receive_done(chunk.peer)) return false;
  }
  unpack(chunk);
  return true;
}

}  // namespace tutti::detail
