// One visit to the prompt. A Session resolves the names that are typed to the program's variables
// and functions or to values made at the prompt, and gives the commands their way to the team.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "master/call/callable.hpp"
#include "repl/language/value.hpp"
#include "tutti/debug.hpp"

namespace tutti::detail::prompt {

template <class T>
struct Named {
  std::string name;  // The item's own name, with a number added if that is taken or empty.
  T item;
};

// What was made at the prompt. The team keeps it from one breakpoint to the next.
struct PromptState {
  std::map<std::string, Value> values;
  std::map<std::string, Shared> variables;
  std::map<std::string, Function> functions;
  std::uint32_t functions_made = 0;
  std::uint64_t computed = 0;  // Counts Session::compute, so that each draws other random numbers.
  std::uint32_t lines_typed = 0;
  bool any_line_failed = false;
  std::vector<std::string> with_nans;  // The variables that the prompt last warned of.
};

class Session {
 public:
  Session(Team& live, const ReplOptions& given);
  Session(const Session&) = delete;
  ~Session();

  TeamState& state() const { return *Access::state(team); }
  // For commands that only look at the master's records, and so work after a worker is lost.
  TeamLock lock() const { return TeamLock(state(), TeamLock::Workers::may_be_lost); }

  // Lists every variable that is alive. The team's own come first, so they keep their names.
  std::vector<Named<Shared>> variables() const;
  std::vector<Named<Function>> functions() const;
  std::vector<std::string> names() const;  // Lists the variables, the values and the functions.

  std::optional<Value> find_value(const std::string& name) const;  // This finds variables too.
  std::optional<Shared> find_variable(const std::string& name) const;
  std::optional<Function> find_function(const std::string& name) const;
  // These two throw Mistake, with a suggestion, if there is none of that name.
  Shared variable(const Term& name) const;
  Function function(const Term& name) const;
  // Throws Mistake if a variable or a function has this name.
  void require_new(const std::string& name, Span where) const;

  // Makes a function. The program's own functions keep their ordinals, and so their random numbers.
  Function define(const FunctionSpec& spec);
  // Evaluates an expression without inputs, on one device that has all of each variable.
  Array compute(const Expr& expr);
  // Starts a team for the prompt's own use. It is not traced, and Ctrl-C stops its calls too.
  Team side_team(int workers, DeviceKind device, std::uint64_t seed) const;

  Team& team;
  const ReplOptions& options;
  const std::shared_ptr<PromptState> prompt_state;
  SourceLine source;                 // The current line.
  const CancelToken cancel;          // It cancels all calls, the side teams' too.
  std::vector<std::string> changes;  // What the current line has changed so far.
  bool is_quiet = false;             // The current statement is to show no value.
  std::optional<Value> last_shown;   // It is `_`, unless something else has that name.
  ReplResult result;
  enum class Leaving { no, resuming, quitting } leaving = Leaving::no;
};

inline Callable& callable_of(const Function& function) { return *Access::callable(function); }

}  // namespace tutti::detail::prompt
