// The command's messages and errors. It links only to the public API, so it can use only those
// parts of core/ that are inline.
#pragma once

#include <charconv>
#include <cstdio>
#include <optional>
#include <string>

#include "core/message.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "tutti/array.hpp"

namespace tutti::app {

using detail::cat;
using detail::join_strings;
using detail::map_to_vector;

// Any part may be a name from a file, so control characters are spelled out, here and in `warn`.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(detail::printable(cat(parts...)));
}

// This is true on every host but host 0, so that each notice appears once. All still report errors.
inline bool silent = false;

template <class... Parts>
void warn(const Parts&... parts) {
  if (!silent) std::fputs(("tutti: " + detail::printable(cat(parts...)) + '\n').c_str(), stderr);
}

// Returns a type as messages show it, such as "u8[60000, 28, 28]".
inline std::string describe(const Array& array) { return cat(array.dtype(), array.shape()); }

// Returns the keys of a table, as "a, b, c".
template <class Table>
std::string names_in(const Table& table) {
  return join_strings(map_to_vector(table, &Table::value_type::first), ", ");
}

// Returns the decimal number that is the whole of `word`, or nothing if it is anything else.
template <class T>
std::optional<T> parse_number(std::string_view word) {
  T value{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(value)
                                                                  : std::nullopt;
}

}  // namespace tutti::app
