// Turns lines, as people type and paste them, into statements for the parser. It knows Python's
// ways to continue a line and to put several statements on one, and IPython's short forms.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tutti::detail::prompt {

// Appends a line to a statement. Returns true if the next line continues it: after an open bracket
// or a backslash, unless this line is blank.
bool append_line(std::string& statement, std::string_view line);

struct Statement {
  std::string text;
  bool is_quiet = false;  // It ended the line with a semicolon, so its value is not shown.
};
// Cuts at semicolons, and spells out `name?`, `%command` and `exit()`.
std::vector<Statement> statements_in(std::string_view text);

// Cuts pasted text into lines. Of a transcript, it keeps only what was typed after a prompt.
std::vector<std::string> pasted_lines(std::string_view text);

inline constexpr const char* first_prompt = "(tutti) ";
inline constexpr const char* further_prompt = "    ... ";

}  // namespace tutti::detail::prompt
