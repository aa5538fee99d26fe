// DeviceMemory for GPUs. Most of it tracks which parts of the arena the ranks keep page-locked:
// locking is slow, so a part stays locked for later commands until it is dropped or crowded out.
#include <algorithm>
#include <map>

#include "core/storage.hpp"
#include "master/memory/device_memory.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t idle_pins_per_rank = 32;
// Each rank has this much shared memory for collectives that cannot use NCCL.
constexpr std::size_t collective_staging_bytes = std::size_t{4} << 20;

class GpuMemory final : public DeviceMemory {
 public:
  GpuMemory(std::vector<int> gpus, Topology topology)
      : DeviceMemory(topology,
                     {.asynchronous = true, .survives_workers = false, .shared_by_team = false}),
        gpus_(std::move(gpus)),
        collective_staging_(gpus_.size()) {
    for (Block& block : collective_staging_)
      block = Arena::instance().allocate(collective_staging_bytes);
  }

  // The call may have failed because a rank could not allocate its workspace.
  void call_failed() override { free_workspaces(); }

  // A small block shares its pages with others, and the driver copies it quickly without a pin.
  void pin(const Block& block, Bytes part, Group users) override {
    if (part.size == 0 || Arena::pages_of(block).empty()) return;
    const auto found = std::ranges::find_if(pins_, [&](const Pin& entry) {
      return entry.part.data == part.data && entry.part.size == part.size && entry.users == users;
    });
    (found != pins_.end() ? *found : pins_.emplace_back(Pin{block, part, users, issue_id()}))
        .in_use = true;
  }

  TransferBatch begin_transfers() const override {
    return {std::vector<command::Transfer>(topology_.team_size())};
  }
  Upload upload(TransferBatch& batch, int rank, std::size_t bytes, Group readers) override {
    const DeviceBuffer buffer = allocate_here(bytes);
    std::byte* staged = stage(bytes, readers);
    batch.by_rank[rank].writes.push_back({buffer.handle, staged});
    return {buffer, staged};
  }
  DeviceBuffer replicate(TransferBatch& batch, const Upload& first, int rank) override {
    DeviceBuffer buffer = allocate_here(first.buffer.size());
    batch.by_rank[rank].writes.push_back({buffer.handle, first.contents});
    return buffer;
  }
  // Rank 0 is the master, so it alone can write to `to` itself.
  void download(TransferBatch& batch, int rank, BufferHandle from, std::byte* to) override {
    std::byte* target = rank == 0 ? to : stage(from.bytes.size, Group::of(rank));
    if (rank != 0) batch.downloads.push_back({to, {target, from.bytes.size}});
    batch.by_rank[rank].reads.push_back({from, target});
  }

  bool reads_private_memory(int /*rank*/) const override { return false; }
  // If the batch is the whole array, the rank pins its own rows. If the batch is picked from a data
  // set, the rank copies its rows to a small block that stays pinned.
  void prepare_rows(command::Source& source, const Array& array, int rank, std::size_t bytes,
                    bool whole_array) override {
    if (whole_array)
      return pin(Access::data(array), {data_of(array) + source.offset, bytes}, Group::of(rank));
    source.staging = stage_batch(bytes, Group::of(rank));
  }
  void complete(command::Open& open, int local_rank) const override {
    open.gpu = gpus_[local_rank];
    open.staging = {static_cast<std::byte*>(collective_staging_[local_rank].get()),
                    collective_staging_bytes};
  }

  // Ranks forget before they pin, so one command may unpin some pages and pin them anew.
  void annotate(std::span<Command> commands) override {
    evict_pins();
    DeviceMemory::annotate(commands);
    for (int rank = topology_.starts[topology_.host]; Command & command : commands) {
      command.pin.clear();
      for (const Pin& entry : pins_) {
        if (entry.in_use && entry.users.contains(rank))
          command.pin.push_back({*entry.id, entry.part});
      }
      ++rank;
    }
  }
  void acknowledge() override {
    DeviceMemory::acknowledge();
    unpinning_.clear();
  }
  void end_operation() noexcept override {
    for (Pin& entry : pins_) entry.in_use = false;
    DeviceMemory::end_operation();
  }

 private:
  struct Pin {
    Block block;
    Bytes part;
    Group users;
    ResourceId id;
    bool in_use = true;  // The current operation needs it.
  };

  DeviceBuffer allocate_here(std::size_t bytes) override {
    const ResourceId id = issue_id();
    return {{*id, {nullptr, bytes}}, id};
  }

  // Evicts idle pins: the oldest while there are too many, and those whose block has no owner but
  // its pins, which means that the program has dropped it.
  void evict_pins() {
    const std::size_t most_idle = idle_pins_per_rank * gpus_.size();
    std::size_t idle = std::ranges::count(pins_, false, &Pin::in_use);
    if (idle == 0) return;
    const auto pages = [](const Pin& entry) { return Arena::pages_of(entry.block).data(); };
    std::map<const void*, long> other_owners;
    for (const Pin& entry : pins_)
      --other_owners.try_emplace(pages(entry), entry.block.use_count()).first->second;
    std::erase_if(pins_, [&](const Pin& entry) {
      if (entry.in_use || (other_owners[pages(entry)] > 0 && idle <= most_idle)) return false;
      --idle;
      unpinning_.push_back(entry.block);
      return true;
    });
  }

  std::vector<int> gpus_;                  // By local rank.
  std::vector<Block> collective_staging_;  // By local rank.
  std::vector<Pin> pins_;                  // Oldest first.
  // Evicted blocks. Their pages may not go back to the system while a GPU still has them locked.
  std::vector<Block> unpinning_;
};

}  // namespace

std::unique_ptr<DeviceMemory> open_device_memory(const DeviceAssignment& assignment,
                                                 Topology topology) {
  if (assignment.device == DeviceKind::cuda)
    return std::make_unique<GpuMemory>(assignment.gpus, topology);
  const DeviceMemory::Traits cpu{
      .asynchronous = false, .survives_workers = true, .shared_by_team = topology.hosts() == 1};
  return std::make_unique<DeviceMemory>(topology, cpu);
}

}  // namespace tutti::detail
