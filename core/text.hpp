// Helpers for text that comes from outside, such as names in files and the names of files. They are
// inline because the command uses them too, and it links only to the public API.
#pragma once

#include <boost/locale/utf.hpp>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

namespace tutti::detail {

// Some editors put this at the start of a UTF-8 file.
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

inline bool is_utf16(std::string_view start) {
  return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
}

// Escapes each control character, and each byte that is not UTF-8, in the form \x1b. A terminal
// then shows the text and obeys none of it.
inline std::string printable(std::string_view text) {
  std::string shown;
  for (auto at = text.begin(); at != text.end();) {
    auto next = at;
    const auto code = boost::locale::utf::utf_traits<char>::decode(next, text.end());
    if ((code >= 0x20 && code < 0x7F) || (code >= 0xA0 && code <= 0x10FFFF)) {
      shown.append(std::exchange(at, next), next);
      continue;
    }
    constexpr std::string_view digits = "0123456789abcdef";
    const auto byte = static_cast<unsigned char>(*at++);
    shown += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
  }
  return shown;
}

// Breaks a paragraph into lines of at most 80 columns, each of which ends with a newline.
inline std::string wrapped(const std::string& paragraph) {
  constexpr std::size_t width = 80;
  std::istringstream words(paragraph);
  std::string done, line;
  for (std::string word; words >> word; line += (line.empty() ? "" : " ") + word) {
    if (!line.empty() && line.size() + word.size() >= width) done += std::exchange(line, "") + '\n';
  }
  return done + line + '\n';
}

inline std::string lower_case(std::string text) {  // Changes only ASCII, whatever the locale.
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  return text;
}

// Ignores the case of `name`. `extension` must be in lower case, with its dot.
inline bool has_extension(const std::string& name, std::string_view extension) {
  return lower_case(name).ends_with(extension);
}

}  // namespace tutti::detail
