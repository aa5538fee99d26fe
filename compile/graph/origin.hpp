// The line of the user's program that each node came from. Errors, the profile and the NaN hunt
// cite it. It is only ever shown: no pass decides anything by it.
#pragma once

#include <iosfwd>
#include <optional>
#include <source_location>

#include "core/access.hpp"
#include "core/message.hpp"
#include "tutti/expr.hpp"

namespace tutti::detail {

// A line of a C++ file, or a line that was typed at the prompt. The file's name is not copied, so
// it must live as long as the process.
struct SourceLine {
  SourceLine(const char* file_name = "", std::uint32_t line = 0) : file(file_name), number(line) {}
  SourceLine(std::source_location where) : SourceLine(where.file_name(), where.line()) {}

  const char* file;
  std::uint32_t number;
};

struct Origin {
  SourceLine location;
  const char* call = "";    // The public function that was called there, such as "matmul".
  const char* prefix = "";  // Printed before `call`.
  const char* branch = "";  // That of the module whose layer it belongs to, such as "blocks.0.fc1".
};
// Returns a copy that is never freed, for an Origin to point to.
const char* interned(const std::string& text);
inline Origin gradient_of(const Origin& op) {
  return {op.location, op.call, "gradient of ", op.branch};
}
std::string file_and_line(const Origin& origin);                    // "mlp.cpp:41"
std::ostream& operator<<(std::ostream& out, const Origin& origin);  // "mlp.cpp:41: matmul"

// While one of these lives, the nodes that this thread makes get its origin. Every public op starts
// with one. Of nested scopes the outermost counts, so an op that is composed of other ops cites the
// line that called it, not the lines of its own body.
class LocationScope {
 public:
  // For passes, which give new nodes the origin of the node they replace, whatever encloses them.
  enum class Nesting : std::uint8_t { outermost_wins, overrides };

  // Under binding::cite_lines_by, these three ask the binding for the line.
  LocationScope(const char* call, std::source_location where, const char* branch = "");
  LocationScope(const char* call, const Arg& arg) : LocationScope(call, arg.location) {}
  LocationScope(const char* call, const Operand& arg)
      : LocationScope(call, Access::location(arg)) {}
  explicit LocationScope(const Origin& origin, Nesting nesting = Nesting::outermost_wins);
  LocationScope(const LocationScope&) = delete;
  ~LocationScope();

  static LocationScope overriding(const Origin& origin) {
    return LocationScope(origin, Nesting::overrides);
  }
  // For a call of the user's code from within an op: the ops in it cite their own lines.
  static LocationScope suspended() { return LocationScope(); }
  static Origin origin();  // The one in force on this thread.

 private:
  LocationScope();

  std::optional<Origin> enclosing_;
};

// Throws an Error whose message starts with the origin in force.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  const Origin origin = LocationScope::origin();
  fail(origin.location.number == 0 ? std::string() : cat(origin, ": "), parts...);
}

}  // namespace tutti::detail
