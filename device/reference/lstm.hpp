// The reference device's LSTM cell. It computes one element at a time, in double.
#pragma once

#include <span>

#include "ir/work.hpp"

namespace tutti::detail::reference {

void interpret(const work::LstmCell& cell, std::span<void* const> buffers);

}  // namespace tutti::detail::reference
