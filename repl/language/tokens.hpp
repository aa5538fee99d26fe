// The prompt's lexer. It reads names, numbers and symbols from a line, one at a time, as the parser
// or Tab completion asks for them.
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
// Returns a name as it must be typed, which is in backquotes unless it is a plain identifier.
std::string typed_form(const std::string& name);

// Returns the first token at or after `from`. A # starts a comment.
Token token_at(std::string_view line, std::size_t from);
// Reads a file's name instead. It is in quotes of either kind, or runs up to a blank, a comma or a
// # that has no backslash before it. A leading ~/ is the home folder.
Token path_at(std::string_view line, std::size_t from);
std::string typed_path(std::string_view path);  // With a backslash wherever path_at needs one.

}  // namespace tutti::detail::prompt
