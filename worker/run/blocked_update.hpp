// An elementwise program whose outputs overwrite its inputs, cut into blocks that fit a Journal.
// A block is a range along one axis, at one position of the axes before it.
#pragma once

#include "device/device.hpp"
#include "worker/run/journal.hpp"

namespace tutti::detail {

class BlockedUpdate {
 public:
  BlockedUpdate(work::Elementwise program, Device& device);

  std::int64_t blocks() const { return blocks_; }
  Share elements(Share blocks) const;  // The range that they cover, in row-major order.
  // Does those of the blocks `own` that the journal does not count yet. `done_before` are the
  // blocks of earlier programs that it counts first.
  void run(std::span<void* const> buffers, Share own, Journal& journal,
           std::int64_t done_before) const;

 private:
  struct Input {
    work::Elementwise::Load load;
    std::int64_t element_bytes;
  };
  struct Output {
    std::size_t element_bytes, journal_offset;
  };

  std::vector<Input> loads_;
  std::vector<Output> outputs_;
  int inputs_;
  Shape outer_;              // The axes before the one that is cut, and then that one.
  std::int64_t inner_ = 1;   // The elements of the axes after it.
  std::int64_t length_ = 1;  // Of a block along it, but for the last at each position.
  std::int64_t blocks_ = 0;
  std::unique_ptr<Launch> whole_, last_;
};

}  // namespace tutti::detail
