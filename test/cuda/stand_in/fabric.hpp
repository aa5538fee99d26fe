// The shared memory through which the stand-in's NCCL ranks talk: a pipe from each rank to each.
// As with real NCCL, nothing tells a rank that its peer has died.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <span>

namespace stand_in {

// One writer and one reader. Both take as much as they can just now, and say how much that was.
class Pipe {
 public:
  std::size_t write(std::span<const std::byte> bytes) {
    const std::size_t at = written_ % size;
    const std::size_t count = std::min({bytes.size(), size - (written_ - read_), size - at});
    std::copy_n(bytes.begin(), count, ring_.begin() + at);
    written_ += count;
    return count;
  }
  std::size_t read(std::span<std::byte> bytes) {
    const std::size_t at = read_ % size;
    const std::size_t count = std::min({bytes.size(), written_ - read_, size - at});
    std::copy_n(ring_.begin() + at, count, bytes.begin());
    read_ += count;
    return count;
  }
  bool empty() const { return written_ == read_; }

 private:
  static constexpr std::size_t size = 1 << 20;
  std::atomic<std::size_t> written_, read_;
  std::array<std::byte, size> ring_;
};

// All zeros is its first state.
struct Fabric {
  static constexpr int most_ranks = 8;
  std::array<std::atomic<int>, most_ranks> gpus;  // One more than each rank's GPU, once it is here.
  std::array<std::array<Pipe, most_ranks>, most_ranks> pipes;  // By writer, then by reader.
};

}  // namespace stand_in
