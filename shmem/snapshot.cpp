#include "shmem/snapshot.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "core/process.hpp"
#include "shmem/arena.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t least_bytes = 256 << 10;
constexpr std::size_t most_snapshots = 1 << 14;  // A process may have only 65,530 mappings.

using Snapshots = std::map<std::byte*, std::size_t>;  // From address to size.
Snapshots& snapshots();                               // tables_mutex() guards them.

// A forked child cannot keep its parent from reusing a block, so it must inherit true copies. To
// add zero to a byte makes the kernel copy its page, and harms no thread that is writing there.
void copy_every_page() {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::scoped_lock lock(tables_mutex());
  for (const auto& [address, size] : snapshots()) {
    for (std::size_t at = 0; at < size; at += page)
      __atomic_fetch_add(reinterpret_cast<volatile char*>(address + at), 0, __ATOMIC_RELAXED);
  }
}

Snapshots& snapshots() {
  // Never destroyed: a program's static arrays may outlive it.
  static auto* const all = (pthread_atfork(copy_every_page, nullptr, nullptr), new Snapshots);
  return *all;
}

}  // namespace

std::shared_ptr<void> snapshot_of(std::span<std::byte> block, std::shared_ptr<const void> handle) {
  if (block.size() < least_bytes) return nullptr;
  Snapshots& all = snapshots();  // Before the lock, which a fork takes after that of its handlers.
  const std::scoped_lock lock(tables_mutex());
  void* address = all.size() < most_snapshots ? Arena::instance().map_privately(block) : nullptr;
  if (address == nullptr) return nullptr;
  std::shared_ptr<void> snapshot(
      address, [&all, size = block.size(), handle = std::move(handle)](void* mapped) mutable {
        const std::scoped_lock unmapping(tables_mutex());
        all.erase(static_cast<std::byte*>(mapped));
        munmap(mapped, size);
        handle.reset();
      });
  all.emplace(static_cast<std::byte*>(address), block.size());
  return snapshot;
}

}  // namespace tutti::detail
