// Shared memory that the master reuses from command to command, for messages, staging and logs.
#pragma once

#include <cstddef>

#include "shmem/arena.hpp"

namespace tutti::detail {

// Whether a block of `have` bytes should be reused where `need` are wanted. It must be large
// enough, but a big block that is far too large is better given back.
inline bool worth_keeping(std::size_t have, std::size_t need) {
  constexpr std::size_t always_kept = std::size_t{64} << 20;
  return have >= need && (have <= always_kept || have / 4 <= need);
}

class ScratchBuffer {
 public:
  // Returns room for `bytes`. The earlier contents are lost.
  std::byte* reserve(std::size_t bytes) {
    if (!block_ || !worth_keeping(size_, bytes)) {
      block_.reset();
      block_ = Arena::instance().allocate(bytes);
      size_ = bytes;
    }
    return static_cast<std::byte*>(block_.get());
  }
  const Block& block() const { return block_; }
  std::size_t size() const { return size_; }

 private:
  Block block_;
  std::size_t size_ = 0;
};

}  // namespace tutti::detail
