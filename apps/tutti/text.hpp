// Putting messages together.
#pragma once

#include <sstream>
#include <string>

#include "tutti/array.hpp"

namespace tutti::app {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

// "u8[60000, 28, 28]"
inline std::string describe(const Array& array) {
  std::string extents;
  for (const auto extent : array.shape()) extents += text(extents.empty() ? "" : ", ", extent);
  return text(array.dtype(), '[', extents, ']');
}

// The keys of a table: "a, b, c".
template <class Table>
std::string names_in(const Table& table) {
  std::string names;
  for (const auto& [name, value] : table) names += text(names.empty() ? "" : ", ", name);
  return names;
}

}  // namespace tutti::app
