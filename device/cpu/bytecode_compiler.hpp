// Translates an elementwise program into the bytecode of bytecode.hpp.
#pragma once

#include <array>
#include <bitset>
#include <vector>

#include "device/cpu/bytecode.hpp"
#include "ir/work.hpp"

namespace tutti::detail::cpu {

using Program = work::Elementwise;

// How a program uses each of its values.
struct Uses {
  explicit Uses(const Program& program);

  std::bitset<Program::most_values> live;    // An output depends on it.
  std::bitset<Program::most_values> scalar;  // It is the same for all elements.
  std::array<int, Program::most_values> last_reader{};
  std::vector<int> sources;      // The loads and scalars that the loop over the elements reads.
  bool fits_accumulator = true;  // Every live value can be computed as an f32.
};

struct Bytecode {
  // Calls that compute the scalars, once for each launch. Here a slot is the index of a value.
  std::vector<Instruction> prologue;
  // The loop over the elements. The slots are Uses::sources, then the outputs, then temporaries.
  std::vector<Instruction> body;
  std::size_t slots = 0;
};

// Code that uses the accumulator adds the terms of a sum to their slot. Other code stores them.
Bytecode compile_bytecode(const Program& program, const Uses& uses, const Kernels& kernels,
                          bool uses_accumulator);

}  // namespace tutti::detail::cpu
