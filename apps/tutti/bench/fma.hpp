// Loops that keep one core as busy as it can be, with the widest vectors that it has.
#pragma once

#include <cstddef>
#include <span>

namespace tutti::app::bench {

struct Loops {
  int vector_bits;
  // Runs some milliseconds of f32 multiply-adds that touch only registers, and returns their FLOPs.
  double (*multiply_add)();
  void (*read)(std::span<const std::byte> bytes);  // The size must be a multiple of 1 KiB.
};

Loops widest_loops();

}  // namespace tutti::app::bench
