#include "repl/language/statements.hpp"

#include <algorithm>
#include <map>
#include <regex>

#include "repl/language/tokens.hpp"

namespace tutti::detail::prompt {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

// Calls `visit(position)` for each character outside quotes. Returns the text without its comment.
template <class Visit>
std::string_view scan(std::string_view text, Visit visit) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '#') return text.substr(0, at);
    if (text[at] == '\\') {  // In a path, it takes the meaning from the next character.
      ++at;
      continue;
    }
    const bool may_quote = text[at] == '`' || text[at] == '"' || text[at] == '\'';
    const std::size_t close = may_quote ? text.find(text[at], at + 1) : std::string_view::npos;
    close != std::string_view::npos ? void(at = close) : visit(at);
  }
  return text;
}

std::string spelled_out(std::string_view typed) {
  static const std::map<std::string_view, const char*> aliases{
      {"exit", "quit"},   {"exit()", "quit"},  {"exit(0)", "quit"},
      {"quit()", "quit"}, {"help()", "help"},  {"%who", "vars"},
      {"%whos", "vars"},  {"%timeit", "time"}, {"%hist", "history"}};
  const std::string_view text = trimmed(typed);
  if (const auto whole = aliases.find(text); whole != aliases.end()) return whole->second;
  if (text.starts_with("del ") && text.find('=') == std::string_view::npos)
    return cat("drop", text.substr(3));
  if (text.starts_with('?') || text.ends_with('?')) {
    std::string topic(text);
    std::erase(topic, '?');
    return "help " + topic;
  }
  if (text.size() < 2 || text[0] != '%' || text[1] < 'a' || text[1] > 'z')
    return std::string(typed);
  const std::size_t end = std::min(text.find(' '), text.size());
  const auto magic = aliases.find(text.substr(0, end));
  return magic != aliases.end() ? cat(magic->second, text.substr(end))
                                : std::string(text.substr(1));
}

}  // namespace

bool append_line(std::string& statement, std::string_view line) {
  const std::string_view code = scan(line, [](std::size_t /*at*/) {});
  const bool has_backslash = trimmed(code).ends_with('\\');
  statement += has_backslash ? code.substr(0, code.rfind('\\')) : code;
  int open = 0;
  scan(statement, [&](std::size_t at) {
    open += int{statement[at] == '(' || statement[at] == '['} -
            int{statement[at] == ')' || statement[at] == ']'};
  });
  const bool continues = (has_backslash || open > 0) && !trimmed(line).empty();
  if (continues) statement += ' ';
  return continues;
}

std::vector<Statement> statements_in(std::string_view text) {
  std::vector<Statement> statements;
  std::size_t start = 0;
  scan(text, [&](std::size_t at) {
    if (text[at] != ';') return;
    statements.push_back(
        {spelled_out(text.substr(start, at - start)), trimmed(text.substr(at + 1)).empty()});
    start = at + 1;
  });
  statements.push_back({spelled_out(text.substr(start))});
  return statements;
}

std::vector<std::string> pasted_lines(std::string_view text) {
  static const std::regex prompt(R"(^\s*(\(tutti\)|>>>|In \[\d{1,9}\]:|\.\.\.:?) )");
  constexpr std::size_t searched = 64;
  std::vector<std::string> lines, typed;
  for (std::size_t start = 0, end = 0; end < text.size(); start = end + 1) {
    end = std::min(text.find('\n', start), text.size());
    const std::string line(text.substr(start, end - start));
    if (trimmed(line).empty()) continue;  // One inside brackets must not end the statement.
    lines.push_back(line);
    const std::string head = line.substr(0, searched);
    if (std::smatch found; std::regex_search(head, found, prompt))
      typed.push_back(line.substr(found.length()));
  }
  if (!typed.empty()) return typed;
  if (lines.empty()) lines.emplace_back();
  return lines;
}

}  // namespace tutti::detail::prompt
