// The reference device's convolution and pooling. They add one tap at a time, in double.
#pragma once

#include <span>

#include "ir/work.hpp"

namespace tutti::detail::reference {

void interpret(const work::Convolution& work, std::span<void* const> buffers);
void interpret(const work::Pooling& work, std::span<void* const> buffers);

}  // namespace tutti::detail::reference
