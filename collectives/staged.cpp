// The Communicator that stages a device's data in CPU memory: see open_staged_communicator.

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "collectives/gpu.hpp"
#include "collectives/peer_transport.hpp"
#include "core/message.hpp"

namespace tutti::detail {
namespace {

void await_device(Device& device, Mailbox& mailbox) {
  mailbox.wait_polling([&](const Mailbox::Poll& poll) { device.wait(poll); });
}

// For point-to-point messages, the staging block is divided into two slots for each rank: slot 2r
// for the chunk on its way to rank r, and slot 2r + 1 for the chunk from it.
class StagedTransport final : public PeerTransport {
 public:
  StagedTransport(Device& device, Mailbox& mailbox, std::span<std::byte> staging)
      : PeerTransport(mailbox, slot_bytes(mailbox, staging)),
        device_(device),
        mailbox_(mailbox),
        staging_(staging) {}

 private:
  static std::size_t slot_bytes(const Mailbox& mailbox, std::span<std::byte> staging) {
    return staging.size() / (2 * mailbox.team_size());
  }
  void* slot(int number) const { return &staging_[number * slot_bytes(mailbox_, staging_)]; }

  const void* pack(const SendItem& chunk) override {
    copy(slot(2 * chunk.peer), chunk.data, chunk.bytes, Direction::to_cpu);
    return slot(2 * chunk.peer);
  }
  void* receive_address(const ReceiveItem& chunk) override { return slot(2 * chunk.peer + 1); }
  void unpack(const ReceiveItem& chunk) override {
    copy(chunk.data, receive_address(chunk), chunk.bytes, Direction::to_device);
  }
  void copy(void* to, const void* from, std::size_t bytes, Direction direction) {
    device_.copy(to, from, bytes, direction, Stream::collective);
    await_device(device_, mailbox_);
  }

  Device& device_;
  Mailbox& mailbox_;
  std::span<std::byte> staging_;
};

// Items are cut into chunks, in the same way on all ranks, and as many chunks as fit in the staging
// block make one round. With a block of 4 MiB, items of 3 and 6 MiB go as [3, 1], [4] and [1].
//
// One block is enough. A round's copies to the device and the next round's copies from it share one
// stream, and the CPU touches the block only after it has waited for that stream.
class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Device& device, Mailbox& mailbox, Communicator& cpu_comm,
                     std::span<std::byte> staging)
      : device_(device),
        mailbox_(mailbox),
        cpu_comm_(cpu_comm),
        staging_(staging.first(staging.size() / alignment * alignment)),
        transport_(device, mailbox, staging_) {
    ensure(std::ssize(staging_) >= 2 * mailbox.team_size());
  }

  void reduce(std::span<const ReduceItem> items, Group group) override {
    start(group);
    for (const ReduceItem& item : items) {
      const std::size_t element = size_of(item.dtype);
      for (std::size_t done = 0, total = item.count * element; done < total;) {
        const std::span<std::byte> chunk = claim(total - done);
        copy_out(chunk.data(), item.send, done, chunk.size());
        ReduceItem& staged = reductions_.emplace_back(item);
        staged.send = chunk.data();
        staged.receive = copy_back(chunk, item.receive, done);
        staged.count = static_cast<std::int64_t>(chunk.size() / element);
        staged.shard.reset();
        done += chunk.size();
      }
    }
    finish_round();
  }

  void gather(std::span<const GatherItem> items, Group group) override {
    start(group);
    for (const GatherItem& item : items) {
      const std::size_t total = std::reduce(item.bytes.begin(), item.bytes.end());
      for (std::size_t done = 0; done < total;) {
        const std::span<std::byte> chunk = claim(total - done);
        gather_chunk(item, done, chunk);
        done += chunk.size();
      }
    }
    finish_round();
  }

  void transfer(std::span<const SendItem> sends, std::span<const ReceiveItem> receives) override {
    start({});
    await_device(device_, mailbox_);  // The last round's copies back may still read the block.
    transport_.transfer(sends, receives);
  }

 private:
  // A copy from the staging block to the device, due at the end of the round.
  struct CopyBack {
    void* to;
    std::span<const std::byte> from;
  };

  // Adds to the round the part of a gather that fills `chunk`: the bytes of the concatenated result
  // from `first` on.
  void gather_chunk(const GatherItem& item, std::size_t first, std::span<std::byte> chunk) {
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
    gathers_.push_back({own, copy_back(chunk, item.receive, first), bytes});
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
    copies_back_.clear();
  }

  // Returns up to `wanted` bytes of the staging block, first finishing the round if it is full.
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

  // Arranges for a chunk to be copied to `receive` at the end of the round, unless that is null.
  // Returns the address at which `cpu_comm_` is to leave the result.
  void* copy_back(std::span<std::byte> chunk, void* receive, std::size_t offset) {
    if (receive) copies_back_.push_back({static_cast<std::byte*>(receive) + offset, chunk});
    return chunk.data();
  }

  void finish_round() {
    if (used_ == 0) return;
    await_device(device_, mailbox_);
    if (!reductions_.empty()) cpu_comm_.reduce(reductions_, group_);
    if (!gathers_.empty()) cpu_comm_.gather(gathers_, group_);
    for (const auto& [to, from] : copies_back_) {
      device_.copy(to, from.data(), from.size(), Direction::to_device, Stream::collective);
    }
    clear();
  }

  Device& device_;
  Mailbox& mailbox_;
  Communicator& cpu_comm_;
  std::span<std::byte> staging_;
  std::optional<std::shared_ptr<void>> pinned_;  // Set once pinning has been tried.
  StagedTransport transport_;

  Group group_;
  std::size_t used_ = 0;
  std::vector<ReduceItem> reductions_;
  std::vector<GatherItem> gathers_;
  std::vector<std::vector<std::size_t>> shares_;  // What the `bytes` of `gathers_` point to.
  std::vector<CopyBack> copies_back_;
};

}  // namespace

std::unique_ptr<Communicator> open_staged_communicator(Device& device, Mailbox& mailbox,
                                                       Communicator& cpu_comm,
                                                       std::span<std::byte> staging) {
  return std::make_unique<StagedCommunicator>(device, mailbox, cpu_comm, staging);
}

}  // namespace tutti::detail
