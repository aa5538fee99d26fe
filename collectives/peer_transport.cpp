#include "collectives/peer_transport.hpp"

#include <algorithm>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

int peer_of(const Sending& message) { return message.to; }
int peer_of(const Receiving& message) { return message.from; }

Sending part_of(const Sending& message, std::size_t first, std::size_t bytes) {
  return {message.to, static_cast<const std::byte*>(message.data) + first, bytes};
}
Receiving part_of(const Receiving& message, std::size_t first, std::size_t bytes) {
  return {message.from, static_cast<std::byte*>(message.data) + first, bytes};
}

}  // namespace

void PeerTransport::transfer(std::span<const Sending> sends, std::span<const Receiving> receives) {
  line_up(sends, outgoing_);
  line_up(receives, incoming_);
  mailbox_.work_until([&] {
    advance(sends, outgoing_);
    advance(receives, incoming_);
    return outgoing_.empty() && incoming_.empty();
  });
}

template <class Message>
void PeerTransport::line_up(std::span<const Message> messages, std::vector<Queue>& queues) {
  queues.clear();
  lined_up_.assign(mailbox_.team_size(), false);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const int peer = peer_of(messages[i]);
    ensure(peer >= 0 && peer < mailbox_.team_size());
    if (!lined_up_[peer]) queues.push_back({peer, i});
    lined_up_[peer] = true;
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
      const std::size_t bytes = std::min(part_, message.bytes - queue.done);
      if (!move(part_of(message, queue.done, bytes), queue)) break;
      queue = {queue.peer, queue.message, queue.done + bytes};
    }
  }
  std::erase_if(queues, [&](const Queue& queue) { return queue.message == messages.size(); });
}

bool PeerTransport::move(const Sending& part, Queue& queue) {
  if (!std::exchange(queue.under_way, true)) mailbox_.offer(part.to, {pack(part), part.bytes});
  return mailbox_.was_taken(part.to);
}

bool PeerTransport::move(const Receiving& part, Queue& queue) {
  const bool here = mailbox_.control().has_rank(part.from);
  if (!(here ? copy_from_sender(part) : receive_through_proxy_queues(part, queue))) return false;
  unpack(part);
  return true;
}

bool PeerTransport::receive_through_proxy_queues(const Receiving& part, Queue& queue) {
  if (!std::exchange(queue.under_way, true))
    mailbox_.ask(part.from, landing_place(part), part.bytes);
  return mailbox_.was_brought(part.from);
}

bool PeerTransport::copy_from_sender(const Receiving& part) {
  const Parcel* parcel = mailbox_.offered(part.from);
  if (parcel == nullptr) return false;
  if (parcel->bytes != part.bytes) {
    fail("rank ", part.from, " sent ", parcel->bytes, " bytes where ", part.bytes, " were due");
  }
  copy_bytes(landing_place(part), parcel->data, part.bytes);
  mailbox_.take(part.from);
  return true;
}

}  // namespace tutti::detail
