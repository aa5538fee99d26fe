// Each collective has three parts: every rank posts where its buffers are; after a barrier each
// does its share of the work on all of them; and a second barrier hands the buffers back.
#include "collectives/shared_memory.hpp"

#include <algorithm>

#include "collectives/hierarchical.hpp"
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

  void reduce(std::span<const Reducing> items, Group group) override {
    in_rounds(items, group,
              [this](const Reducing& item, std::size_t posting) { reduce_share(item, posting); });
  }

  void gather(std::span<const Gathering> items, Group group) override {
    in_rounds(items, group, [this](const Gathering& item, std::size_t posting) {
      auto* to = static_cast<std::byte*>(item.receive);
      for (int at = 0; to != nullptr && at < group_.size; to += item.bytes[at++]) {
        copy_bytes(to, posted(at, posting).send, item.bytes[at]);
      }
    });
  }

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) override {
    transport_.transfer(sends, receives);
  }

 private:
  template <class Item, class Share>
  void in_rounds(std::span<const Item> items, Group group, Share do_share) {
    group_ = group.within(mailbox_.team_size());
    while (!items.empty()) {
      const auto round = items.first(std::min(items.size(), RankState::most_postings));
      for (std::size_t i = 0; i < round.size(); ++i) {
        // A repeated call posts the same again; not writing leaves the line in the others' caches.
        const Posting posting{round[i].send, round[i].receive};
        if (Posting& own = mailbox_.rank_state().postings[i]; own != posting) own = posting;
      }
      meet();
      for (std::size_t i = 0; i < round.size(); ++i) do_share(round[i], i);
      part();
      items = items.subspan(round.size());
    }
  }

  // Where a group is not all of this host, an empty parcel says that its sender has arrived, and
  // the taking of it that its receiver is done.
  void meet() {
    if (group_.size == std::ssize(rank_states_)) return mailbox_.barrier();
    for (int at = 0; at < group_.size; ++at) mailbox_.offer(group_.rank_at(at), {});
    await_each([this](int rank) { return mailbox_.offered(rank) != nullptr; });
  }

  void part() {
    if (group_.size == std::ssize(rank_states_)) return mailbox_.barrier();
    for (int at = 0; at < group_.size; ++at) mailbox_.take(group_.rank_at(at));
    await_each([this](int rank) { return mailbox_.was_taken(rank); });
  }

  template <class Ready>
  void await_each(Ready ready) {
    mailbox_.work_until([&, at = 0]() mutable {
      while (at < group_.size && ready(group_.rank_at(at))) ++at;
      return at == group_.size;
    });
  }

  // Rotated, so that one rank does not get all the small items.
  Share own_share(const Reducing& item, std::size_t posting) const {
    const auto per_line = static_cast<std::int64_t>(alignment / size_of(item.dtype));
    const auto turn = group_.position_of(mailbox_.rank()) + static_cast<std::int64_t>(posting);
    const Share lines =
        share_of((item.count + per_line - 1) / per_line, group_.size, turn % group_.size);
    const std::int64_t first = lines.first * per_line;
    return {first, std::min(lines.count * per_line, item.count - first)};
  }

  // Each element is folded by one rank, in rank order, so all copies get the same bits.
  void reduce_share(const Reducing& item, std::size_t posting) {
    const auto [first, count] = item.part ? *item.part : own_share(item, posting);
    if (count <= 0) return;
    const std::size_t offset = first * size_of(item.dtype);
    std::size_t receivers = 0;
    for (int at = 0; at < group_.size; ++at) {
      const auto [send, receive] = posted(at, posting);
      terms_[at] = static_cast<const std::byte*>(send) + offset;
      if (receive != nullptr && (!item.part || group_.rank_at(at) == mailbox_.rank()))
        totals_[receivers++] = static_cast<std::byte*>(receive) + offset;
    }
    reduce_blocks(std::span(terms_).first(group_.size), std::span(totals_).first(receivers), count,
                  item.dtype, item.reduce_op, item.average ? group_.size : 1);
  }

  const Posting& posted(int position, std::size_t posting) const {
    return rank_states_[group_.rank_at(position) - mailbox_.control().first_rank()]
        .postings[posting];
  }

  Mailbox& mailbox_;
  std::span<RankState> rank_states_;
  PeerTransport transport_;
  Group group_;  // Of the collective at hand.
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
