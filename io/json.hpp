// Quotes strings for code that writes JSON by hand, and so need not include a JSON library.
#pragma once

#include <string>

namespace tutti::detail {

// Returns the text in quotes, and escaped. Bytes that are not UTF-8 are replaced.
std::string json_string(const std::string& text);

}  // namespace tutti::detail
