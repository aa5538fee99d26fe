#include "compile/graph/origin.hpp"

#include <ostream>
#include <set>
#include <utility>

#include "core/process.hpp"

namespace tutti::detail {
namespace {

thread_local std::optional<Origin> current_origin;

}  // namespace

const char* interned(const std::string& text) {
  static auto* const all = new std::set<std::string>;
  const std::scoped_lock lock(tables_mutex());
  return all->insert(text).first->c_str();
}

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
