// What the two ways to run an elementwise program share.
#pragma once

#include <array>
#include <bitset>
#include <span>

#include "device/cpu/launch.hpp"

namespace tutti::detail::cpu {

using Program = work::Elementwise;

std::span<const int> arguments_of(const Program::Value& value);

struct Uses {
  std::bitset<Program::most_values> live, scalar, in_tiles;
  std::array<int, Program::most_values> last_reader{};
};

Uses uses_of(const Program& program);

// Both take a program that has elements, over as few axes as its loads allow, but at least two.
// streamed.cpp is the faster, and gives null for a program that it cannot run. tiled.cpp runs any.
std::unique_ptr<Launch> prepare_streamed(const Program& program, Context& context);
std::unique_ptr<Launch> prepare_tiled(const Program& program, Context& context);

}  // namespace tutti::detail::cpu
