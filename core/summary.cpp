#include "core/summary.hpp"

#include <algorithm>
#include <cmath>

#include "core/interruption.hpp"
#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

std::string Summary::describe_non_finite() const {
  return cat(nans > 0 ? counted(nans, "NaN") : "", nans > 0 && infinities > 0 ? " and " : "",
             infinities == 0 ? "" : cat(infinities, infinities == 1 ? " infinity" : " infinities"));
}

Summary summarize(const Array& array) {
  return with_any_type(array.dtype(), [&]<class T>(T /*unused*/) {
    Summary summary;
    const auto* elements = reinterpret_cast<const T*>(data_of(array));
    for (std::int64_t i = 0; i < array.size(); ++i) {
      if (i % (1 << 20) == 0) interruption_point();
      const auto value = static_cast<double>(elements[i]);
      if (std::isfinite(value)) {
        summary.lowest = std::min(summary.lowest, value);
        summary.highest = std::max(summary.highest, value);
      } else if (std::isnan(value) ? summary.nans++ == 0
                                   : summary.infinities++ + summary.nans == 0) {
        summary.first_non_finite = i;
      }
    }
    return summary;
  });
}

Shape position_of(std::int64_t offset, const Shape& shape) {
  Shape position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; offset /= shape[axis])
    position[axis] = offset % shape[axis];
  return position;
}

}  // namespace tutti::detail
