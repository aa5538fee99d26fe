// Reading environment variables.
#pragma once

#include <cstdlib>
#include <string_view>

#include "core/message.hpp"

namespace tutti::detail {

// Returns the variable's value, or "" if it is not set.
inline std::string_view environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// For a variable that is a switch. Throws Error unless it is 0, 1, empty or not set.
inline bool is_switched_on(const char* name) {
  const std::string_view value = environment_value(name);
  if (!value.empty() && value != "0" && value != "1")
    fail(name, " must be 0 or 1, not '", value, "'");
  return value == "1";
}

}  // namespace tutti::detail
