// What all kinds of DeviceMemory have in common, and the CPU's kind.
#include "master/memory/device_memory.hpp"

#include "core/message.hpp"
#include "core/process.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_kept_staging = std::size_t{256} << 20;

}  // namespace

DeviceBuffer DeviceMemory::allocate_here(std::size_t bytes) {
  const Block block = Arena::instance().allocate(bytes);
  return {{1, {static_cast<std::byte*>(block.get()), bytes}}, block};  // Any id but 0 will do.
}

ResourceId DeviceMemory::issue_id() {
  return {new std::uint64_t(++issued_), [released = released_](const std::uint64_t* id) {
            const std::unique_ptr<const std::uint64_t> owned(id);
            const std::scoped_lock lock(tables_mutex());
            released->ids.push_back(*id);
            released->any.store(true);
          }};
}

DeviceBuffer DeviceMemory::allocate(int rank, std::size_t bytes) {
  return topology_.is_here(rank) ? allocate_here(bytes) : DeviceBuffer{{1, {nullptr, bytes}}, {}};
}

BufferHandle DeviceMemory::workspace(int rank, std::size_t bytes) {
  DeviceBuffer& workspace = workspaces_[rank];
  if (!workspace || !worth_keeping(workspace.size(), bytes)) {
    workspace = {};
    workspace = allocate(rank, bytes);
    ++workspaces_made_;
  }
  return workspace.handle;
}

std::byte* DeviceMemory::stage(std::size_t bytes, std::optional<Group> users) {
  return stage_in(staging_, bytes, users);
}

std::byte* DeviceMemory::stage_batch(std::size_t bytes, Group users) {
  return stage_in(traits.asynchronous ? batch_staging_ : staging_, bytes, users);
}

std::byte* DeviceMemory::stage_in(Pool& pool, std::size_t bytes, std::optional<Group> users) {
  if (pool.used == pool.blocks.size()) pool.blocks.emplace_back();
  ScratchBuffer& scratch = pool.blocks[pool.used++];
  std::byte* data = scratch.reserve(bytes);
  if (users) pin(scratch.block(), {data, scratch.size()}, *users);
  return data;
}

std::byte* DeviceMemory::stage_copy(const void* data, std::size_t bytes,
                                    std::optional<Group> users) {
  std::byte* copy = stage(bytes, users);
  copy_bytes(copy, data, bytes);
  return copy;
}

void DeviceMemory::annotate(std::span<Command> commands) {
  if (released_->any.load()) {
    const std::scoped_lock lock(tables_mutex());
    for (const std::uint64_t id : std::exchange(released_->ids, {})) announced_.push_back(id);
    released_->any.store(false);
  }
  for (Command& command : commands) command.forget = announced_;
}

void DeviceMemory::end_operation() noexcept {
  std::size_t kept = 0;
  batch_staging_.used = 0;
  for (ScratchBuffer& scratch : std::span(staging_.blocks).first(std::exchange(staging_.used, 0))) {
    kept += scratch.size();
    if (kept > most_kept_staging) scratch = ScratchBuffer();
  }
}

}  // namespace tutti::detail
