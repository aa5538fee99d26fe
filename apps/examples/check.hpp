// How the examples check their answers.
#pragma once

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <string>
#include <tutti/tutti.hpp>

namespace tt = tutti;

inline void check(bool holds, const std::string& claim) {
  if (!holds) throw std::logic_error("it is not true that " + claim);
  std::cout << "ok: " << claim << '\n';
}

// Returns whether they are equal up to rounding, judged by the size of the largest element.
inline bool nearly_equal(const tt::Array& a, const tt::Array& b, float tolerance = 1e-5F) {
  float size = 0;
  for (const float value : b.values<float>()) size = std::max(size, std::abs(value));
  const auto near = [&](float x, float y) { return std::abs(x - y) <= tolerance * size; };
  return a.shape() == b.shape() && std::ranges::equal(a.values<float>(), b.values<float>(), near);
}
