#include "compile/graph/origin.hpp"

#include <ostream>
#include <set>
#include <utility>

#include "core/process.hpp"
#include "tutti/binding.hpp"

namespace tutti::detail {
namespace {

thread_local std::optional<Origin> current_origin;

std::function<binding::SourceLine()>& line_finder() {
  static auto* const find = new std::function<binding::SourceLine()>;
  return *find;
}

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

LocationScope::LocationScope(const char* call, std::source_location where, const char* branch)
    : enclosing_(current_origin) {
  if (enclosing_) return;
  Origin origin{where, call, "", branch};
  if (line_finder()) {
    const binding::SourceLine line = line_finder()();
    origin.location = {interned(line.file), static_cast<std::uint32_t>(line.number)};
    if (!line.branch.empty()) origin.branch = interned(line.branch);
  }
  current_origin = origin;
}

LocationScope::LocationScope() : enclosing_(std::exchange(current_origin, std::nullopt)) {}

LocationScope::~LocationScope() { current_origin = enclosing_; }

Origin LocationScope::origin() { return current_origin.value_or(Origin{}); }

}  // namespace tutti::detail

void tutti::binding::cite_lines_by(std::function<SourceLine()> find) {
  detail::line_finder() = std::move(find);
}

std::pair<std::uintptr_t, int> tutti::binding::identity(const Expr& expr) {
  using detail::Access;
  return {reinterpret_cast<std::uintptr_t>(Access::node(expr).get()), Access::index(expr)};
}
