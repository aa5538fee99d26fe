#include "collectives/peer_transport.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

int peer_of(const SendItem& message) { return message.to; }
int peer_of(const ReceiveItem& message) { return message.from; }

SendItem chunk_of(const SendItem& message, std::size_t first, std::size_t bytes) {
  return {message.to, static_cast<const std::byte*>(message.data) + first, bytes};
}
ReceiveItem chunk_of(const ReceiveItem& message, std::size_t first, std::size_t bytes) {
  return {message.from, static_cast<std::byte*>(message.data) + first, bytes};
}

}  // namespace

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
    const int peer = peer_of(messages[i]);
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
      if (peer_of(message) != queue.peer || queue.done == message.bytes) {
        queue = {queue.peer, queue.message + 1};
        continue;
      }
      const std::size_t bytes = std::min(chunk_bytes_, message.bytes - queue.done);
      if (!move(chunk_of(message, queue.done, bytes), queue)) break;
      queue = {queue.peer, queue.message, queue.done + bytes};
    }
  }
  std::erase_if(queues, [&](const Queue& queue) { return queue.message == messages.size(); });
}

bool PeerTransport::move(const SendItem& chunk, Queue& queue) {
  if (!std::exchange(queue.under_way, true))
    mailbox_.start_send(chunk.to, {pack(chunk), chunk.bytes});
  return mailbox_.send_done(chunk.to);
}

bool PeerTransport::move(const ReceiveItem& chunk, Queue& queue) {
  if (mailbox_.control().has_rank(chunk.from)) {
    const ChannelMessage* sent = mailbox_.peek(chunk.from);
    if (sent == nullptr) return false;
    if (sent->bytes != chunk.bytes)
      fail("rank ", chunk.from, " sent ", sent->bytes, " bytes where ", chunk.bytes, " were due");
    copy_bytes(receive_address(chunk), sent->data, chunk.bytes);
    mailbox_.acknowledge(chunk.from);
  } else {
    if (!std::exchange(queue.under_way, true))
      mailbox_.start_remote_receive(chunk.from, receive_address(chunk), chunk.bytes);
    if (!mailbox_.remote_receive_done(chunk.from)) return false;
  }
  unpack(chunk);
  return true;
}

}  // namespace tutti::detail
