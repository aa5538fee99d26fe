// Loops that keep one core as busy as it can be, with the widest vectors that it has.
#pragma once

#include <cstddef>
#include <span>

namespace tutti::app::bench {

struct Loops {
  int vector_bits;
  // Some milliseconds of f32 multiply-adds that touch only registers. Returns their FLOPs.
  double (*multiply_add)();
  void (*read)(std::span<const std::byte> bytes);  // A multiple of 1 KiB.
};

Loops widest_loops();

}  // namespace tutti::app::bench
