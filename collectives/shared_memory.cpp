// In each collective, every rank publishes the addresses of its buffers. After a barrier, each does
// its share of the work on the buffers of all. A second barrier hands the buffers back.
//
// In an all-reduce a rank's share is a range of the elements. For two ranks:
//   rank 0 sends [a0 a1], computes a0+b0, and writes it to the first half of both results
//   rank 1 sends [b0 b1], computes a1+b1, and writes it to the second half of both results
// That is a reduce-scatter and an all-gather in one pass. The ranges are disjoint, so no lock is
// needed, even in place. In a gather, each rank copies everyone's bytes into its own result.
//
// If a rank fails or dies between the barriers, the others throw Aborted at the second. The results
// are then undefined, and the master discards them.
#include "collectives/shared_memory.hpp"

#include <algorithm>

#include "collectives/peer_transport.hpp"
#include "collectives/reduce_blocks.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

class SharedMemoryCommunicator final : public Communicator {
 public:
  explicit SharedMemoryCommunicator(Mailbox& mailbox)
      : mailbox_(mailbox),
        rank_states_(mailbox.control().rank_states()),
        transport_(mailbox),
        terms_(rank_states_.size()),
        totals_(rank_states_.size()) {}

  void reduce(std::span<const ReduceItem> items, Group group) override {
    in_rounds(items, group,
              [this](const ReduceItem& item, std::size_t index) { reduce_share(item, index); });
  }

  void gather(std::span<const GatherItem> items, Group group) override {
    in_rounds(items, group, [this](const GatherItem& item, std::size_t index) {
      auto* to = static_cast<std::byte*>(item.receive);
      for (int at = 0; to != nullptr && at < group_.size; to += item.bytes[at++]) {
        copy_bytes(to, buffers_of(at, index).send, item.bytes[at]);
      }
    });
  }

  void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) override {
    transport_.transfer(sends, receives);
  }

 private:
  template <class Item, class Share>
  void in_rounds(std::span<const Item> items, Group group, Share do_share) {
    group_ = group.within(mailbox_.team_size());
    while (!items.empty()) {
      const auto round = items.first(std::min(items.size(), RankState::most_published));
      for (std::size_t i = 0; i < round.size(); ++i) {
        // A repeated call publishes the same addresses. Not rewriting them keeps their cache line
        // valid on the other cores.
        const PublishedBuffers buffers{round[i].send, round[i].receive};
        PublishedBuffers& own = mailbox_.rank_state().published[i];
        if (own != buffers) own = buffers;
      }
      entry_barrier();
      for (std::size_t i = 0; i < round.size(); ++i) do_share(round[i], i);
      exit_barrier();
      items = items.subspan(round.size());
    }
  }

  // Mailbox::barrier involves the whole host, so a smaller group synchronizes by empty messages.
  // Sending one to each member says "my buffers are ready", and acknowledging one says "I am done
  // with yours".
  void entry_barrier() {
    if (group_.size == std::ssize(rank_states_)) return mailbox_.barrier();
    for (int at = 0; at < group_.size; ++at) mailbox_.start_send(group_.rank_at(at), {});
    await_each([this](int rank) { return mailbox_.peek(rank) != nullptr; });
  }

  void exit_barrier() {
    if (group_.size == std::ssize(rank_states_)) return mailbox_.barrier();
    for (int at = 0; at < group_.size; ++at) mailbox_.acknowledge(group_.rank_at(at));
    await_each([this](int rank) { return mailbox_.send_done(rank); });
  }

  template <class Ready>
  void await_each(Ready ready) {
    mailbox_.progress_until([&, at = 0]() mutable {
      while (at < group_.size && ready(group_.rank_at(at))) ++at;
      return at == group_.size;
    });
  }

  // Returns the elements of an item that this rank reduces, in whole cache lines. The shares rotate
  // with the item's index, so that one rank does not get all the small items.
  Share own_share(const ReduceItem& item, std::size_t index) const {
    const auto per_line = static_cast<std::int64_t>(alignment / size_of(item.dtype));
    const auto turn = group_.position_of(mailbox_.rank()) + static_cast<std::int64_t>(index);
    const Share lines =
        share_of((item.count + per_line - 1) / per_line, group_.size, turn % group_.size);
    const std::int64_t first = lines.first * per_line;
    return {first, std::min(lines.count * per_line, item.count - first)};
  }

  // Each element is reduced by one rank, in rank order, so all copies get the same bits.
  void reduce_share(const ReduceItem& item, std::size_t index) {
    const auto [first, count] = item.shard ? *item.shard : own_share(item, index);
    if (count <= 0) return;
    const std::size_t offset = first * size_of(item.dtype);
    std::size_t receivers = 0;
    for (int at = 0; at < group_.size; ++at) {
      const auto [send, receive] = buffers_of(at, index);
      terms_[at] = static_cast<const std::byte*>(send) + offset;
      if (receive != nullptr && (!item.shard || group_.rank_at(at) == mailbox_.rank()))
        totals_[receivers++] = static_cast<std::byte*>(receive) + offset;
    }
    reduce_blocks(std::span(terms_).first(group_.size), std::span(totals_).first(receivers), count,
                  item.dtype, item.reduce_op, item.average ? group_.size : 1);
  }

  const PublishedBuffers& buffers_of(int position, std::size_t index) const {
    return rank_states_[group_.rank_at(position) - mailbox_.control().first_rank()]
        .published[index];
  }

  Mailbox& mailbox_;
  std::span<RankState> rank_states_;
  PeerTransport transport_;
  Group group_;  // The group of the current collective.
  std::vector<const void*> terms_;
  std::vector<void*> totals_;
};

}  // namespace

std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox) {
  auto local = std::make_unique<SharedMemoryCommunicator>(mailbox);
  if (mailbox.control().proxy_queues() == nullptr) return local;
  return open_hierarchical_communicator(mailbox, std::move(local));
}

}  // namespace tutti::detail
