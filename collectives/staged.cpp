#include "collectives/staged.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

// Items are cut into chunks, and as many chunks as fit in the staging block make one round. All
// ranks cut alike. A round's copies back and the next round's copies out share one lane, and the
// host touches the block only after waiting for that lane, so one block is enough.
class Staged final : public Communicator {
 public:
  Staged(Device& device, Mailbox& mailbox, Communicator& host, std::span<std::byte> staging)
      : device_(device),
        mailbox_(mailbox),
        host_(host),
        staging_(staging.first(staging.size() / alignment * alignment)) {
    ensure(!staging_.empty());
  }

  void reduce(std::span<const Reducing> items) override {
    start();
    for (const Reducing& item : items) {
      const std::size_t element = size_of(item.dtype);
      for (std::size_t done = 0, total = item.count * element; done < total;) {
        const std::span<std::byte> chunk = claim(total - done);
        copy_out(chunk.data(), item.send, done, chunk.size());
        reductions_.push_back({chunk.data(), deliver(chunk, item.receive, done),
                               static_cast<std::int64_t>(chunk.size() / element), item.dtype,
                               item.fold, item.average});
        done += chunk.size();
      }
    }
    finish_round();
  }

  void gather(std::span<const Gathering> items) override {
    start();
    for (const Gathering& item : items) {
      const std::size_t total = std::reduce(item.bytes.begin(), item.bytes.end());
      for (std::size_t done = 0; done < total;) {
        const std::span<std::byte> chunk = claim(total - done);
        gather_chunk(item, done, chunk);
        done += chunk.size();
      }
    }
    finish_round();
  }

 private:
  struct Delivery {
    void* to;
    std::span<const std::byte> from;
  };

  // `chunk` is to hold the joined bytes from `first` on.
  void gather_chunk(const Gathering& item, std::size_t first, std::span<std::byte> chunk) {
    std::vector<std::size_t>& bytes = shares_.emplace_back();
    std::byte* own = nullptr;
    std::size_t start = 0;
    for (int rank = 0; rank < std::ssize(item.bytes); start += item.bytes[rank++]) {
      const std::size_t begin = std::clamp(start, first, first + chunk.size());
      const std::size_t end = std::clamp(start + item.bytes[rank], first, first + chunk.size());
      bytes.push_back(end - begin);
      if (rank != mailbox_.rank()) continue;
      own = chunk.data() + (begin - first);
      if (end > begin) copy_out(own, item.send, begin - start, end - begin);
    }
    gathers_.push_back({own, deliver(chunk, item.receive, first), bytes});
  }

  void start() {
    if (!pinned_) pinned_ = device_.pin(staging_.data(), staging_.size());
    clear();  // An aborted call may have left a round behind.
  }

  void clear() {
    used_ = 0;
    reductions_.clear();
    gathers_.clear();
    shares_.clear();
    deliveries_.clear();
  }

  std::span<std::byte> claim(std::size_t wanted) {
    if (used_ == staging_.size()) finish_round();
    const auto chunk = staging_.subspan(used_, std::min(wanted, staging_.size() - used_));
    used_ += round_up(chunk.size(), alignment);
    return chunk;
  }

  void copy_out(std::byte* to, const void* from, std::size_t offset, std::size_t bytes) {
    device_.copy(to, static_cast<const std::byte*>(from) + offset, bytes, Direction::to_host,
                 Lane::collective);
  }

  // Where the host is to put the result: nowhere, if this rank does not want it.
  void* deliver(std::span<std::byte> chunk, void* receive, std::size_t offset) {
    if (!receive) return nullptr;
    deliveries_.push_back({static_cast<std::byte*>(receive) + offset, chunk});
    return chunk.data();
  }

  void finish_round() {
    if (used_ == 0) return;
    mailbox_.wait_outside([this](const Mailbox::Poll& poll) { device_.wait(poll); });
    if (!reductions_.empty()) host_.reduce(reductions_);
    if (!gathers_.empty()) host_.gather(gathers_);
    for (const auto& [to, from] : deliveries_) {
      device_.copy(to, from.data(), from.size(), Direction::to_device, Lane::collective);
    }
    clear();
  }

  Device& device_;
  Mailbox& mailbox_;
  Communicator& host_;
  std::span<std::byte> staging_;
  std::shared_ptr<void> pinned_;

  std::size_t used_ = 0;
  std::vector<Reducing> reductions_;
  std::vector<Gathering> gathers_;
  std::vector<std::vector<std::size_t>> shares_;  // What the `bytes` of `gathers_` point to.
  std::vector<Delivery> deliveries_;
};

}  // namespace

std::unique_ptr<Communicator> open_staged_communicator(Device& device, Mailbox& mailbox,
                                                       Communicator& host,
                                                       std::span<std::byte> staging) {
  return std::make_unique<Staged>(device, mailbox, host, staging);
}

}  // namespace tutti::detail
