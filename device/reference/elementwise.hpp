// The reference device's elementwise programs. They run one element at a time, in double or 128-bit
// integers, and round each value to its dtype. They share no code with the CPU's interpreter.
#pragma once

#include <span>

#include "ir/work.hpp"

namespace tutti::detail::reference {

void interpret(const work::Elementwise& program, std::span<void* const> buffers);

}  // namespace tutti::detail::reference
