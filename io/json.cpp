#include "io/json.hpp"

#include <nlohmann/json.hpp>

namespace tutti::detail {

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tutti::detail
