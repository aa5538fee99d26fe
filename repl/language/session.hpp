// The names that the prompt knows, and its way to the team.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "master/callable.hpp"
#include "repl/language/value.hpp"
#include "tutti/debug.hpp"

namespace tutti::detail::prompt {

template <class T>
struct Named {
  std::string name;  // Its own, with a number added if that is taken or empty.
  T item;
};

// What was made at the prompt. The team keeps it from one breakpoint to the next.
struct Workbench {
  std::map<std::string, Value> values;
  std::map<std::string, Shared> variables;
  std::map<std::string, Function> functions;
  std::uint32_t functions_made = 0;
  std::uint64_t computed = 0;
  std::uint32_t lines_typed = 0;
  bool any_line_failed = false;
};

class Session {
 public:
  Session(Team& live, const ReplOptions& given);
  Session(const Session&) = delete;
  ~Session();

  TeamState& state() const { return *Access::state(team); }

  std::vector<Named<Shared>> variables() const;  // All that live; the team's own come first.
  std::vector<Named<Function>> functions() const;
  std::vector<std::string> names() const;  // Of these, and of values.

  std::optional<Value> find_value(const std::string& name) const;  // A variable is one too.
  std::optional<Shared> find_variable(const std::string& name) const;
  std::optional<Function> find_function(const std::string& name) const;
  // These throw Mistake, with a suggestion.
  Shared variable(const Term& name) const;
  Function function(const Term& name) const;
  void require_new(const std::string& name, Span where) const;  // No variable or function has it.

  // Leaves the numbering of the program's functions, and so their random numbers, as it was.
  Function define(const FunctionSpec& spec);
  // The value of an expression without inputs, on one device that has all of each variable.
  Array compute(const Expr& expr);
  // A team for the prompt's own use. It leaves no trace, and Ctrl-C stops its calls too.
  Team side_team(int workers, DeviceKind device, std::uint64_t seed) const;

  Team& team;
  const ReplOptions& options;
  const std::shared_ptr<Workbench> bench;
  SourceLine source;                 // The line at hand.
  const CancelToken cancel;          // For all calls, the side teams' too.
  std::vector<std::string> changes;  // What the line at hand has done for good so far.
  ReplResult result;
  enum class Leaving { no, resuming, quitting } leaving = Leaving::no;
};

inline Callable& callable_of(const Function& function) { return *Access::callable(function); }

}  // namespace tutti::detail::prompt
