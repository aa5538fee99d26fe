// Elementwise programs, one element at a time.
#pragma once

#include <span>

#include "ir/work.hpp"

namespace tutti::detail::reference {

void interpret(const work::Elementwise& program, std::span<void* const> buffers);

}  // namespace tutti::detail::reference
