#include "collectives/staged.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "collectives/peer_transport.hpp"
#include "core/message.hpp"

namespace tutti::detail {
namespace {

void await_device(Device& device, Mailbox& mailbox) {
  mailbox.wait_outside([&](const Mailbox::Poll& poll) { device.wait(poll); });
}

// The staging block has a place for a part on its way to each rank, and one for a part from it.
class StagedCourier final : public PeerTransport {
 public:
  StagedCourier(Device& device, Mailbox& mailbox, std::span<std::byte> staging)
      : PeerTransport(mailbox, place_bytes(mailbox, staging)),
        device_(device),
        mailbox_(mailbox),
        staging_(staging) {}

 private:
  static std::size_t place_bytes(const Mailbox& mailbox, std::span<std::byte> staging) {
    return staging.size() / (2 * mailbox.team_size());
  }
  void* place(int number) const { return &staging_[number * place_bytes(mailbox_, staging_)]; }

  const void* pack(const Sending& part) override {
    copy(place(2 * part.to), part.data, part.bytes, Direction::to_cpu);
    return place(2 * part.to);
  }
  void* landing_place(const Receiving& part) override { return place(2 * part.from + 1); }
  void unpack(const Receiving& part) override {
    copy(part.data, landing_place(part), part.bytes, Direction::to_device);
  }
  void copy(void* to, const void* from, std::size_t bytes, Direction direction) {
    device_.copy(to, from, bytes, direction, Stream::collective);
    await_device(device_, mailbox_);
  }

  Device& device_;
  Mailbox& mailbox_;
  std::span<std::byte> staging_;
};

// Items are cut into chunks, and as many chunks as fit in the staging block make one round. All
// ranks cut alike. A round's copies back and the next round's copies out share one stream, and the
// host touches the block only after waiting for that stream, so one block is enough.
class Staged final : public Communicator {
 public:
  Staged(Device& device, Mailbox& mailbox, Communicator& host, std::span<std::byte> staging)
      : device_(device),
        mailbox_(mailbox),
        host_(host),
        staging_(staging.first(staging.size() / alignment * alignment)),
        transport_(device, mailbox, staging_) {
    ensure(std::ssize(staging_) >= 2 * mailbox.team_size());
  }

  void reduce(std::span<const Reducing> items, Group group) override {
    start(group);
    for (const Reducing& item : items) {
      const std::size_t element = size_of(item.dtype);
      for (std::size_t done = 0, total = item.count * element; done < total;) {
        const std::span<std::byte> chunk = claim(total - done);
        copy_out(chunk.data(), item.send, done, chunk.size());
        reductions_.push_back({chunk.data(),
                               deliver(chunk, item.receive, done),
                               static_cast<std::int64_t>(chunk.size() / element),
                               item.dtype,
                               item.reduce_op,
                               item.average,
                               {},
                               item.gradient});
        done += chunk.size();
      }
    }
    finish_round();
  }

  void gather(std::span<const Gathering> items, Group group) override {
    start(group);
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

  void transfer(std::span<const Sending> sends, std::span<const Receiving> receives) override {
    start({});
    await_device(device_, mailbox_);  // The last round's copies back may still read the block.
    transport_.transfer(sends, receives);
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
    for (int at = 0; at < std::ssize(item.bytes); start += item.bytes[at++]) {
      const std::size_t begin = std::clamp(start, first, first + chunk.size());
      const std::size_t end = std::clamp(start + item.bytes[at], first, first + chunk.size());
      bytes.push_back(end - begin);
      if (group_.rank_at(at) != mailbox_.rank()) continue;
      own = chunk.data() + (begin - first);
      if (end > begin) copy_out(own, item.send, begin - start, end - begin);
    }
    gathers_.push_back({own, deliver(chunk, item.receive, first), bytes});
  }

  void start(Group group) {
    group_ = group.within(mailbox_.team_size());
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
    device_.copy(to, static_cast<const std::byte*>(from) + offset, bytes, Direction::to_cpu,
                 Stream::collective);
  }

  // Returns where the host is to put the result.
  void* deliver(std::span<std::byte> chunk, void* receive, std::size_t offset) {
    if (receive) deliveries_.push_back({static_cast<std::byte*>(receive) + offset, chunk});
    return chunk.data();
  }

  void finish_round() {
    if (used_ == 0) return;
    await_device(device_, mailbox_);
    if (!reductions_.empty()) host_.reduce(reductions_, group_);
    if (!gathers_.empty()) host_.gather(gathers_, group_);
    for (const auto& [to, from] : deliveries_) {
      device_.copy(to, from.data(), from.size(), Direction::to_device, Stream::collective);
    }
    clear();
  }

  Device& device_;
  Mailbox& mailbox_;
  Communicator& host_;
  std::span<std::byte> staging_;
  std::optional<std::shared_ptr<void>> pinned_;  // Set once it has been tried.
  StagedCourier transport_;

  Group group_;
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
