// A Selection, checked against the rows that it picks from.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>

#include "core/shape.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

// It refers to the Selection's own indices.
struct Picked {
  std::int64_t first = 0;  // Unless there are indices.
  std::int64_t count = 0;
  const std::int64_t* indices = nullptr;

  Picked part(Share share) const {
    return indices != nullptr ? Picked{0, share.count, indices + share.first}
                              : Picked{first + share.first, share.count};
  }
  // Copies these rows of `array` to `to`.
  void copy_rows(void* to, const Array& array) const;
  std::string digest_of(const Array& array) const;  // Of what these rows hold.
};

// "rows 0 to 8" or "3 rows #0a1b2c3d": equal only for equal rows.
std::ostream& operator<<(std::ostream& out, const Picked& rows);

bool selects_all(const Selection& selection);
// Throws Error for a row outside [0, available). Its message ends "the 5 rows " + whose().
Picked pick(const Selection& selection, std::int64_t available,
            const std::function<std::string()>& whose);

}  // namespace tutti::detail
