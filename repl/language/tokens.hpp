// A line as words, numbers and symbols.
#pragma once

#include <string>
#include <string_view>

#include "repl/language/mistake.hpp"
#include "tutti/detail.hpp"

namespace tutti::detail::prompt {

struct Token {
  enum class Kind { end, number, name, symbol };

  bool is(std::string_view symbol) const { return kind == Kind::symbol && text == symbol; }

  Kind kind = Kind::end;
  Span span;
  std::string text{};
  Number number{};
};

bool is_name_character(char character);
// As it must be typed: in backquotes, if it has other characters.
std::string typed_form(const std::string& name);

// The first token at or after `from`. A # starts a comment.
Token token_at(std::string_view line, std::size_t from);
// The same for a file's name: up to a space or a comma, or else in double quotes.
Token path_at(std::string_view line, std::size_t from);

}  // namespace tutti::detail::prompt
