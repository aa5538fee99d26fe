// Building the text of messages, throwing Error for a user's mistake, and checking tutti's own
// invariants.
#pragma once

#include <cstddef>
#include <source_location>
#include <sstream>
#include <string>
#include <vector>

#include "tutti/error.hpp"

namespace tutti::detail {

template <class T>
void print(std::ostream& out, const T& value) {
  out << value;
}

template <class T>
void print(std::ostream& out, const std::vector<T>& list) {
  out << '[';
  for (std::size_t i = 0; i < list.size(); ++i) print(out << (i ? ", " : ""), list[i]);
  out << ']';
}

// Concatenates the parts as a stream would print them. A vector prints as "[1, 2]".
template <class... Parts>
[[gnu::cold]] std::string cat(const Parts&... parts) {
  std::ostringstream out;
  (print(out, parts), ...);
  return std::move(out).str();
}

// These two throw Error. Any part may be a name from a file, so control characters, line ends
// included, are escaped.
[[noreturn]] void fail_with(const std::string& message);
template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  fail_with(cat(parts...));
}

std::string counted(std::size_t count, const std::string& noun);  // "1 row", "2 rows"
std::string byte_size(double bytes);                              // "1.5 GiB"
std::string system_message(int error_number);                     // The text for an errno.

[[noreturn]] void broken_invariant(std::source_location where = std::source_location::current());

// Checks a condition that only a bug in tutti can make false. For a user's mistake, call `fail`.
inline void ensure(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) broken_invariant(where);
}

}  // namespace tutti::detail
