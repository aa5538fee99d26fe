// The user's line behind each node, for error messages.
#pragma once

#include <iosfwd>
#include <optional>
#include <source_location>

#include "core/access.hpp"
#include "core/message.hpp"
#include "tutti/expr.hpp"

namespace tutti::detail {

// Of a C++ file, or of the prompt. The name must last for good.
struct SourceLine {
  SourceLine(const char* file_name = "", std::uint32_t line = 0) : file(file_name), number(line) {}
  SourceLine(std::source_location where) : SourceLine(where.file_name(), where.line()) {}

  const char* file;
  std::uint32_t number;
};

struct Origin {
  SourceLine location;
  const char* call = "";  // The public function that was called there.
  bool in_gradient = false;
  int stage = -1;  // Of a pipeline, from lowering on. A gradient has that of its forward op.
};
std::string place_of(const Origin& origin);                         // "mlp.cpp:41"
std::ostream& operator<<(std::ostream& out, const Origin& origin);  // "mlp.cpp:41: matmul"

// While it lives, the nodes that this thread makes get its origin. The outermost one counts, so an
// op that is composed of other public ops still cites its own caller.
class LocationScope {
 public:
  LocationScope(const char* call, std::source_location where)
      : LocationScope(Origin{where, call}) {}
  LocationScope(const char* call, const Arg& arg) : LocationScope(call, arg.location) {}
  LocationScope(const char* call, const Operand& arg)
      : LocationScope(call, Access::location(arg)) {}
  explicit LocationScope(const Origin& origin);
  LocationScope(const LocationScope&) = delete;
  ~LocationScope();

  static Origin origin();

 private:
  bool outermost_;
};

// Throws an Error that starts with the current origin.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  const Origin origin = LocationScope::origin();
  fail(origin.location.number == 0 ? std::string() : cat(origin, ": "), parts...);
}

}  // namespace tutti::detail
