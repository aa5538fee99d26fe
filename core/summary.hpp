// What an array holds, in a few numbers.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail {

struct Summary {
  bool finite() const { return nans + infinities == 0; }
  std::string flaws() const;  // "2 NaNs and 1 infinity"

  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  std::int64_t first_flaw = -1;  // The first NaN or, if there is none, the first infinity.
  // Of the finite elements. If there are none, `lowest` is above `highest`.
  double lowest = std::numeric_limits<double>::infinity();
  double highest = -std::numeric_limits<double>::infinity();
};

Summary summarize(const Array& array);

// The indices of the element that lies at `offset` in row-major order.
Shape position_of(std::int64_t offset, const Shape& shape);

}  // namespace tutti::detail
