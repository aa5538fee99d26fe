#include "compile/graph/origin.hpp"

#include <ostream>

namespace tutti::detail {
namespace {

thread_local std::optional<Origin> current;

}  // namespace

std::string place_of(const Origin& origin) {
  const std::string_view path = origin.location.file;
  return std::string(path.substr(path.rfind('/') + 1)) + ':' +
         std::to_string(origin.location.number);
}

std::ostream& operator<<(std::ostream& out, const Origin& origin) {
  return out << place_of(origin) << ": " << (origin.in_gradient ? "gradient of " : "")
             << origin.call;
}

LocationScope::LocationScope(const Origin& origin) : outermost_(!current) {
  if (outermost_) current = origin;
}

LocationScope::~LocationScope() {
  if (outermost_) current.reset();
}

Origin LocationScope::origin() { return current.value_or(Origin{}); }

}  // namespace tutti::detail
