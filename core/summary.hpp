// The range of an array's values, and its NaNs and infinities, for the NaN check and the prompt.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "tutti/array.hpp"

namespace tutti::detail {

struct Summary {
  bool finite() const { return nans + infinities == 0; }
  std::string describe_non_finite() const;  // Such as "2 NaNs and 1 infinity".

  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  // The offset of the first NaN or, if there is none, of the first infinity.
  std::int64_t first_non_finite = -1;
  // The range of the finite elements. If there are none, `lowest` is above `highest`.
  double lowest = std::numeric_limits<double>::infinity();
  double highest = -std::numeric_limits<double>::infinity();
};

Summary summarize(const Array& array);

// Returns the indices of the element that lies at `offset` in row-major order.
Shape position_of(std::int64_t offset, const Shape& shape);

}  // namespace tutti::detail
