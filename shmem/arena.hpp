// The memory that the master shares with its workers: one sparse, anonymous memfd, which forked
// processes see at the same address. Only the master allocates, so a killed worker tears no heap.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace tutti::detail {

// Frees itself with its last handle, in the process that allocated it.
using Block = std::shared_ptr<void>;

class Arena {
 public:
  // This process's arena, made on first use and never destroyed. A forked child gets its own.
  static Arena& instance();

  // Aligned to a cache line. Throws Error if the machine or its control group lacks the memory.
  Block allocate(std::size_t bytes);
  Block allocate_zeroed(std::size_t bytes);

  // The whole pages of the block that a handle keeps alive. Empty for a small block, which shares
  // its pages with others.
  static std::span<std::byte> pages_of(const Block& block);

  bool contains(const void* address) const;
  std::size_t allocated_bytes() const;
  std::size_t resident_bytes() const;  // What the kernel holds for it.

 private:
  Arena();
  void release(void* address, std::size_t bytes);

  struct Releaser;
  struct Heap;
  Heap* heap_;
};

}  // namespace tutti::detail
