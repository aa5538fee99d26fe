#include "repl/language/tokens.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "core/text.hpp"

namespace tutti::detail::prompt {
namespace {

constexpr std::string_view blanks = " \t\r\n";
constexpr std::string_view ends_path = " \t\r\n,#";

bool is_digit(char character) { return character >= '0' && character <= '9'; }

bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

std::size_t skip_blanks(std::string_view line, std::size_t from) {
  return std::min(line.find_first_not_of(blanks, from), line.size());
}

std::size_t end_of_name(std::string_view line, std::size_t from) {
  return std::find_if_not(line.begin() + from, line.end(), is_name_character) - line.begin();
}

Token cut(Token::Kind kind, std::string_view line, Span span) {
  return {kind, span, std::string(line.substr(span.begin, span.end - span.begin))};
}

Token quoted_at(std::string_view line, std::size_t at) {
  const std::size_t close = line.find(line[at], at + 1);
  if (close == std::string_view::npos) reject({at, at + 1}, "this ", line[at], " is never closed");
  Token token = cut(Token::Kind::name, line, {at + 1, close});
  token.span = {at, close + 1};
  if (token.text.empty()) reject(token.span, "a name may not be empty");
  return token;
}

Token number_at(std::string_view line, std::size_t at) {
  const char* first = line.data() + at;
  double real = 0;
  const auto [last, error] = std::from_chars(first, line.data() + line.size(), real);
  const auto end = static_cast<std::size_t>(last - line.data());
  Token token = cut(Token::Kind::number, line, {at, end_of_name(line, end)});
  if (token.span.end != end) reject(token.span, "this is not a number");
  std::int64_t integer = 0;
  const bool whole = std::all_of(first, last, is_digit);
  if (error != std::errc() || (whole && std::from_chars(first, last, integer).ec != std::errc()))
    reject(token.span, "this number is out of range");
  token.number = whole ? Number(integer) : Number(real);
  return token;
}

}  // namespace

bool is_name_character(char character) {
  return starts_name(character) || is_digit(character) || character == '.';
}

std::string typed_form(const std::string& name) {
  const bool plain = starts_name(name[0]) && std::ranges::all_of(name, is_name_character);
  return plain ? name : '`' + printable(name) + '`';
}

Token token_at(std::string_view line, std::size_t from) {
  const std::size_t at = skip_blanks(line, from);
  const std::string_view rest = line.substr(at);
  if (rest.empty() || rest[0] == '#') return {Token::Kind::end, {at, at}};
  if (rest[0] == '`') return quoted_at(line, at);
  if (starts_name(rest[0])) return cut(Token::Kind::name, line, {at, end_of_name(line, at)});
  if (rest[0] == '%' && rest.size() > 1 && is_digit(rest[1]))  // A value's number in `graph`.
    return cut(Token::Kind::name, line, {at, end_of_name(line, at + 1)});
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1])))
    return number_at(line, at);
  for (const std::string_view pair : {"**", ":=", "<=", ">=", "==", "!="}) {
    if (rest.starts_with(pair)) return cut(Token::Kind::symbol, line, {at, at + 2});
  }
  if (std::string_view("+-*/<>=()[],:@").find(rest[0]) == std::string_view::npos) {
    reject({at, at + 1}, "this character has no meaning here",
           rest[0] == '^'   ? "; a power is written **"
           : rest[0] == '%' ? "; there is remainder(a, b)"
           : rest[0] == '!' ? "; the prompt runs no shell, but Ctrl-Z leads to yours"
                            : "");
  }
  return cut(Token::Kind::symbol, line, {at, at + 1});
}

Token path_at(std::string_view line, std::size_t from) {
  const std::size_t at = skip_blanks(line, from);
  const bool is_quoted = line.substr(at).starts_with('"') || line.substr(at).starts_with('\'');
  Token path = is_quoted ? quoted_at(line, at) : Token{Token::Kind::name, {at, at}};
  for (std::size_t& end = path.span.end; !is_quoted && end < line.size(); ++end) {
    if (line[end] == '\\' && end + 1 < line.size()) {
      ++end;
    } else if (ends_path.find(line[end]) != std::string_view::npos) {
      break;
    }
    path.text += line[end];
  }
  if (path.text.empty()) reject({at, at}, "a file's name must come here");
  const char* home = std::getenv("HOME");
  if (path.text.starts_with("~/") && home != nullptr) path.text.replace(0, 1, home);
  return path;
}

std::string typed_path(std::string_view path) {
  std::string typed;
  for (const char letter : path) {
    if (ends_path.find(letter) != std::string_view::npos ||
        std::string_view("\\;'\"`([])").find(letter) != std::string_view::npos)
      typed += '\\';
    typed += letter;
  }
  return typed;
}

}  // namespace tutti::detail::prompt
