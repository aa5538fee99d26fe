// Each collective has three parts: every rank posts where its buffers are; after a barrier each
// does its share of the work on all of them; and a second barrier hands the buffers back.
#include "collectives/shared_memory.hpp"

#include <algorithm>

#include "collectives/courier.hpp"
#include "collectives/fold_blocks.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

class SharedMemoryCommunicator final : public Communicator {
 public:
  explicit SharedMemoryCommunicator(Mailbox& mailbox)
      : mailbox_(mailbox),
        seats_(mailbox.board().seats()),
        courier_(mailbox),
        terms_(seats_.size()),
        totals_(seats_.size()) {}

  void reduce(std::span<const Reducing> items, Group group) override {
    in_rounds(items, group,
              [this](const Reducing& item, std::size_t posting) { reduce_share(item, posting); });
  }

  void gather(std::span<const Gathering> items, Group group) override {
    in_rounds(items, group, [this](const Gathering& item, std::size_t posting) {
      auto* to = static_cast<std::byte*>(item.receive);
      for (int at = 0; to != nullptr && at < group_.size; to += item.bytes[at++]) {
        copy_bytes(to, seats_[group_.rank_at(at)].postings[posting].send, item.bytes[at]);
      }
    });
  }

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) override {
    courier_.transfer(sends, receives);
  }

 private:
  template <class Item, class Share>
  void in_rounds(std::span<const Item> items, Group group, Share do_share) {
    group_ = group.within(mailbox_.team_size());
    while (!items.empty()) {
      const auto round = items.first(std::min(items.size(), Seat::most_postings));
      for (std::size_t i = 0; i < round.size(); ++i) {
        // A repeated call posts the same again; not writing leaves the line in the others' caches.
        const Posting posting{round[i].send, round[i].receive};
        if (Posting& posted = mailbox_.seat().postings[i]; posted != posting) posted = posting;
      }
      meet();
      for (std::size_t i = 0; i < round.size(); ++i) do_share(round[i], i);
      part();
      items = items.subspan(round.size());
    }
  }

  // Where a group is not the whole team, an empty parcel says that its sender has arrived, and the
  // taking of it that its receiver is done.
  void meet() {
    if (group_.size == std::ssize(seats_)) return mailbox_.barrier();
    for (int at = 0; at < group_.size; ++at) mailbox_.offer(group_.rank_at(at), {});
    await_each([this](int rank) { return mailbox_.offered(rank) != nullptr; });
  }

  void part() {
    if (group_.size == std::ssize(seats_)) return mailbox_.barrier();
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

  // Each element is folded by one rank, in rank order, so all copies get the same bits.
  void reduce_share(const Reducing& item, std::size_t posting) {
    const auto size = static_cast<std::int64_t>(size_of(item.dtype));
    const std::int64_t per_line = static_cast<std::int64_t>(alignment) / size;
    const std::int64_t ranks = group_.size;
    const std::int64_t own = group_.position_of(mailbox_.rank());
    // Rotated, so that one rank does not get all the small items.
    const Share lines = share_of((item.count + per_line - 1) / per_line, ranks,
                                 (own + static_cast<std::int64_t>(posting)) % ranks);
    const std::int64_t first = lines.first * per_line;
    const std::int64_t count = std::min(lines.count * per_line, item.count - first);
    if (count <= 0) return;
    std::size_t receivers = 0;
    for (int at = 0; at < group_.size; ++at) {
      const auto [send, receive] = seats_[group_.rank_at(at)].postings[posting];
      terms_[at] = static_cast<const std::byte*>(send) + first * size;
      if (receive != nullptr)
        totals_[receivers++] = static_cast<std::byte*>(receive) + first * size;
    }
    fold_blocks(std::span(terms_).first(ranks), std::span(totals_).first(receivers), count,
                item.dtype, item.fold, item.average);
  }

  Mailbox& mailbox_;
  std::span<Seat> seats_;
  Courier courier_;
  Group group_;  // Of the collective at hand.
  std::vector<const void*> terms_;
  std::vector<void*> totals_;
};

}  // namespace

std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox) {
  return std::make_unique<SharedMemoryCommunicator>(mailbox);
}

}  // namespace tutti::detail
