// Describes how two arrays differ, for `check` and `diff`.
#pragma once

#include <optional>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail::prompt {

// Returns "in 2 of 6 elements, most at [1, 2]: 0.5 against 0.25", or nothing if they agree. NaN
// matches NaN. Floats may differ by `tolerance` times the largest magnitude in `b`, or times 0.01
// if that is more.
std::optional<std::string> difference(const Array& a, const Array& b, double tolerance);

}  // namespace tutti::detail::prompt
