// Draws first values. It always runs on the CPU, so a team of GPUs starts from the same weights.
#pragma once

#include <cstddef>
#include <span>

#include "ir/distribution.hpp"

namespace tutti::detail {

// Cuts `value` into so many parts, and fills one of them.
void draw(const Distribution& from, std::span<std::byte> value, int parts = 1, int part = 0);

}  // namespace tutti::detail
