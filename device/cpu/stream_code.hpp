// From an elementwise program to code for the machine of stream.hpp.
#pragma once

#include <optional>
#include <vector>

#include "device/cpu/stream.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cpu {

// The first places are the sources, and the next are the program's outputs.
struct StreamCode {
  std::vector<int> sources;  // The loads and numbers that are used.
  std::vector<Instruction> instructions;
  std::size_t places = 0;
};

// Nothing if the program computes with other dtypes than f32 and bool.
std::optional<StreamCode> stream_code(const work::Elementwise& program, const Kernels& kernels);

}  // namespace tutti::detail::cpu
