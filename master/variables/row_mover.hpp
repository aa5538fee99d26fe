// Copies chosen rows from any ranks' buffers to any others', for any number of variables in one
// command. Its cost follows the rows that it copies, and not the size of the buffers.
//
// If the ranks share memory, each copies the rows that it is to get. Otherwise a rank sends another
// one message for each variable. Rows that are not consecutive are packed into scratch memory
// before they are sent, or unpacked from there once they have arrived.
#pragma once

#include <span>
#include <vector>

#include "master/runtime.hpp"

namespace tutti::detail {

// Some rows of a value that is split over the ranks, in any order, as runs of consecutive rows.
struct RowList {
  struct Run {
    int rank;
    std::int64_t first, count;  // Within that rank's buffer.
  };
  void append(int rank, std::int64_t first, std::int64_t count);

  std::vector<Run> runs;
};

class RowMover {
 public:
  struct Side {
    RowList rows;
    std::vector<BufferHandle> buffers;  // By rank.
  };

  // `scratch` is by rank. The caller may keep it for a later mover, which then allocates less.
  RowMover(Runtime& runtime, std::vector<DeviceBuffer>& scratch);

  // Copies rows to the same positions of another buffer of the same rank. This happens before any
  // later `move` writes to that buffer.
  void copy_on(int rank, BufferHandle from, BufferHandle to, std::size_t row_bytes,
               std::span<const Share> rows);
  // Copies the k-th row of one list to the k-th of the other. The lists must be equally long.
  void move(const Side& from, const Side& to, std::size_t row_bytes);
  // Carries all of that out. The fingerprint must settle the rows of every `move`.
  void run(const Fingerprint& fingerprint, const CancelToken* cancel);

 private:
  using Range = command::SendRecv::Range;
  Range scratch_for(int rank, std::size_t bytes, int peer);

  Runtime& runtime_;
  std::vector<DeviceBuffer>& scratch_;
  // By rank. Until `run`, a handle without an id stands for the rank's scratch memory.
  std::vector<command::SendRecv> commands_;
  std::vector<std::size_t> scratch_bytes_;
};

}  // namespace tutti::detail
