// Each collective has three parts: every rank posts where its buffers are; after a barrier each
// does its share of the work on all of them; and a second barrier hands the buffers back.
#include "collectives/shared_memory.hpp"

#include <algorithm>

#include "collectives/fold_blocks.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

class SharedMemoryCommunicator final : public Communicator {
 public:
  explicit SharedMemoryCommunicator(Mailbox& mailbox)
      : mailbox_(mailbox),
        seats_(mailbox.board().seats()),
        terms_(seats_.size()),
        totals_(seats_.size()) {}

  void reduce(std::span<const Reducing> items) override {
    in_rounds(items,
              [this](const Reducing& item, std::size_t posting) { reduce_share(item, posting); });
  }

  void gather(std::span<const Gathering> items) override {
    in_rounds(items, [this](const Gathering& item, std::size_t posting) {
      auto* to = static_cast<std::byte*>(item.receive);
      for (std::size_t rank = 0; to != nullptr && rank < seats_.size(); to += item.bytes[rank++]) {
        copy_bytes(to, seats_[rank].postings[posting].send, item.bytes[rank]);
      }
    });
  }

 private:
  template <class Item, class Share>
  void in_rounds(std::span<const Item> items, Share do_share) {
    while (!items.empty()) {
      const auto round = items.first(std::min(items.size(), Seat::most_postings));
      for (std::size_t i = 0; i < round.size(); ++i) {
        // A repeated call posts the same again; not writing leaves the line in the others' caches.
        const Posting posting{round[i].send, round[i].receive};
        if (Posting& posted = mailbox_.seat().postings[i]; posted != posting) posted = posting;
      }
      mailbox_.barrier();
      for (std::size_t i = 0; i < round.size(); ++i) do_share(round[i], i);
      mailbox_.barrier();
      items = items.subspan(round.size());
    }
  }

  // Each element is folded by one rank, in rank order, so all copies get the same bits.
  void reduce_share(const Reducing& item, std::size_t posting) {
    const auto size = static_cast<std::int64_t>(size_of(item.dtype));
    const std::int64_t per_line = static_cast<std::int64_t>(alignment) / size;
    const auto ranks = std::ssize(seats_);
    // Rotated, so that one rank does not get all the small items.
    const Share lines = share_of((item.count + per_line - 1) / per_line, ranks,
                                 (mailbox_.rank() + static_cast<std::int64_t>(posting)) % ranks);
    const std::int64_t first = lines.first * per_line;
    const std::int64_t count = std::min(lines.count * per_line, item.count - first);
    if (count <= 0) return;
    std::size_t receivers = 0;
    for (std::size_t rank = 0; rank < seats_.size(); ++rank) {
      const auto [send, receive] = seats_[rank].postings[posting];
      terms_[rank] = static_cast<const std::byte*>(send) + first * size;
      if (receive != nullptr)
        totals_[receivers++] = static_cast<std::byte*>(receive) + first * size;
    }
    fold_blocks(terms_, std::span(totals_).first(receivers), count, item.dtype, item.fold,
                item.average);
  }

  Mailbox& mailbox_;
  std::span<Seat> seats_;
  std::vector<const void*> terms_;
  std::vector<void*> totals_;
};

}  // namespace

std::unique_ptr<Communicator> open_shared_memory_communicator(Mailbox& mailbox) {
  return std::make_unique<SharedMemoryCommunicator>(mailbox);
}

}  // namespace tutti::detail
