// The prompt's own errors. A Mistake knows which part of the typed line is at fault, so that the
// prompt can underline it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/message.hpp"
#include "core/text.hpp"

namespace tutti::detail::prompt {

// A range of bytes in the typed line.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Mistake : Error {
  Mistake(Span where, const std::string& message) : Error(message), span(where) {}

  Span span;
};

template <class... Parts>
[[noreturn]] void reject(Span where, const Parts&... parts) {
  throw Mistake(where, printable(cat(parts...)));
}

// Returns two lines: the part of `line` around `where`, and a caret under it.
std::string underline(std::string_view line, Span where);

// Returns "; did you mean 'print'?" if one of `known` is close to `word`, and else `otherwise`.
std::string suggestion(const std::string& word, const std::vector<std::string>& known,
                       const std::string& otherwise);

}  // namespace tutti::detail::prompt
