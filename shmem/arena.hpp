// The arena is the memory that the master shares with its workers. The control block, commands,
// variables and workspaces all live in it. It is one sparse, anonymous memfd, mapped before the
// supervisor starts. Every process sees it at the same address, so plain pointers into it are valid
// everywhere.
//
// Invariants:
// - Only the process that made an arena, the master, allocates and frees in it. Its threads take
//   turns under tables_mutex(). Workers only use the blocks whose addresses they are given.
// - So a worker that is killed holds no lock, and cannot leave the heap half changed.
// - The master must keep a block's handle until every rank that was given the address has finished
//   its command or died.
// - The memfd has no name, so the kernel frees it with its last process, however that one ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tutti::detail {

// An allocation in the arena. It is freed when the allocating process drops its last handle. The
// copies of a handle that a forked child inherits free nothing.
using Block = std::shared_ptr<void>;

class Arena {
 public:
  // Returns this process's arena, which is made on first use and never destroyed. A forked child
  // that calls this gets a new arena of its own.
  static Arena& instance();

  // What a process that is no fork of the master needs in order to see the arena.
  struct Location {
    int descriptor;
    std::uintptr_t address;
    std::size_t size;
  };
  Location location() const;
  static void attach(const Location& location);  // Throws Error if the address is taken.

  // Both return a block that is aligned to a cache line. They throw Error if the machine or its
  // control group lacks the memory.
  Block allocate(std::size_t bytes);
  Block allocate_zeroed(std::size_t bytes);

  // Returns the whole pages that belong to a block, for pinning. The result is empty for a small
  // block, which shares its pages with others.
  static std::span<std::byte> pages_of(const Block& block);

  // Maps whole pages of the arena once more, copy-on-write. Returns null if the system refuses.
  void* map_privately(std::span<std::byte> pages) const;

  bool contains(const void* address) const;
  std::size_t allocated_bytes() const;
  // The physical memory that the kernel holds for the arena.
  std::size_t resident_bytes() const;

 private:
  Arena();
  void release(void* address, std::size_t bytes);

  struct Releaser;
  struct Heap;
  Heap* heap_;
};

}  // namespace tutti::detail
