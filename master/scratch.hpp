// Shared memory that is reused from command to command.
#pragma once

#include <cstddef>

#include "shmem/arena.hpp"

namespace tutti::detail {

// Whether `have` bytes should serve for `need`: a block grows as needed, but a far too large one
// goes back.
inline bool worth_keeping(std::size_t have, std::size_t need) {
  constexpr std::size_t always_kept = std::size_t{64} << 20;
  return have >= need && (have <= always_kept || have / 4 <= need);
}

class Scratch {
 public:
  // The contents are lost.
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
