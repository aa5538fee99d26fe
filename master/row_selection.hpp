// A public Selection once it has been checked against the rows that it picks from. Calls and
// scatters use it to divide those rows among the ranks.
#pragma once

#include <functional>
#include <iosfwd>
#include <string>

#include "core/shape.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

// Either a range or a list of indices. The indices belong to the Selection, which must outlive it.
struct RowSelection {
  std::int64_t first = 0;  // Unused if there are indices.
  std::int64_t count = 0;
  const std::int64_t* indices = nullptr;

  RowSelection part(Share share) const {
    return indices != nullptr ? RowSelection{0, share.count, indices + share.first}
                              : RowSelection{first + share.first, share.count};
  }
  // Copies these rows of `array` to `to`.
  void copy_rows(void* to, const Array& array) const;
  std::string digest_of(const Array& array) const;  // Hashes these rows' contents.
};

// "rows 0 to 8" or "3 rows #0a1b2c3d", for a fingerprint.
std::ostream& operator<<(std::ostream& out, const RowSelection& rows);

bool selects_all(const Selection& selection);
// Throws Error for a row outside [0, available). Its message ends "the 5 rows " + whose().
RowSelection pick(const Selection& selection, std::int64_t available,
                  const std::function<std::string()>& whose);

}  // namespace tutti::detail
