// For those who write JSON by hand.
#pragma once

#include <string>

namespace tutti::detail {

// In quotes, and escaped. Bytes that are not UTF-8 are replaced.
std::string json_string(const std::string& text);

}  // namespace tutti::detail
