#include "compile/graph/origin.hpp"

#include <ostream>
#include <utility>

namespace tutti::detail {
namespace {

thread_local std::optional<Origin> current_origin;

}  // namespace

std::string file_and_line(const Origin& origin) {
  const std::string_view path = origin.location.file;
  return std::string(path.substr(path.rfind('/') + 1)) + ':' +
         std::to_string(origin.location.number);
}

std::ostream& operator<<(std::ostream& out, const Origin& origin) {
  return out << file_and_line(origin) << ": " << origin.prefix << origin.call;
}

LocationScope::LocationScope(const Origin& origin, Nesting nesting) : enclosing_(current_origin) {
  if (!enclosing_ || nesting == Nesting::overrides) current_origin = origin;
}

LocationScope::LocationScope() : enclosing_(std::exchange(current_origin, std::nullopt)) {}

LocationScope::~LocationScope() { current_origin = enclosing_; }

Origin LocationScope::origin() { return current_origin.value_or(Origin{}); }

}  // namespace tutti::detail
