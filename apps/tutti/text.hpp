// The command's messages and errors. It links only to the public API, so it has helpers of its own.
#pragma once

#include <cstdio>
#include <sstream>
#include <string>

#include "core/text.hpp"
#include "tutti/array.hpp"

namespace tutti::app {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

// Any part may be a name from a file, so control characters are spelled out, here and in `warn`.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(detail::printable(text(parts...)));
}

// This is true on every host but host 0, so that each notice appears once. All still report errors.
inline bool silent = false;

template <class... Parts>
void warn(const Parts&... parts) {
  if (!silent) std::fputs(("tutti: " + detail::printable(text(parts...)) + '\n').c_str(), stderr);
}

// Returns a type as messages show it, such as "u8[60000, 28, 28]".
inline std::string describe(DType dtype, const Shape& shape) {
  std::string extents;
  for (const auto extent : shape) extents += text(extents.empty() ? "" : ", ", extent);
  return text(dtype, '[', extents, ']');
}
inline std::string describe(const Array& array) { return describe(array.dtype(), array.shape()); }

// Returns the keys of a table, as "a, b, c".
template <class Table>
std::string names_in(const Table& table) {
  std::string names;
  for (const auto& [name, value] : table) names += text(names.empty() ? "" : ", ", name);
  return names;
}

}  // namespace tutti::app
