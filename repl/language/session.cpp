#include "repl/language/session.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/registry.hpp"

namespace tutti::detail::prompt {
namespace {

std::shared_ptr<PromptState> prompt_state_of(Team& team) {
  if (team.hosts() > 1)
    fail("repl cannot serve a team that spans hosts: only host 0 would get the commands");
  TeamState& state = *Access::state(team);
  const TeamLock lock(state, TeamLock::Workers::may_be_lost);
  if (!state.prompt_state) state.prompt_state = std::make_shared<PromptState>();
  return std::static_pointer_cast<PromptState>(state.prompt_state);
}

// Returns `wanted` or, if that is taken, the first free one of `wanted_2`, `wanted_3` and so on.
// `taken` has, for each name in use, the last number that was tried after it.
std::string unique_name(const std::string& wanted, std::map<std::string, int>& taken) {
  std::string name = wanted;
  while (!taken.emplace(name, 1).second) name = cat(wanted, '_', ++taken[wanted]);
  return name;
}

// Returns whether `name` can be looked up directly, without first giving everything a unique name.
// It cannot if it might be one that `unique_name` makes. That is so if `is_contested` holds for the
// name, or for what is left as its numbers are taken off: for "w_2_3", also "w_2" and "w".
template <class IsContested>
bool is_unambiguous(std::string name, IsContested is_contested) {
  while (!is_contested(name)) {
    const std::size_t last = name.find_last_not_of("0123456789");
    if (last == std::string::npos || name[last] != '_') return true;
    name.resize(last);
  }
  return false;
}

Function as_function(std::shared_ptr<Callable> callable) {
  Function function;
  Access::callable(function) = std::move(callable);
  return function;
}

template <class T>
std::optional<T> find_named(const std::vector<Named<T>>& list, const std::string& name) {
  const auto found = std::ranges::find(list, name, &Named<T>::name);
  return found != list.end() ? std::optional(found->item) : std::nullopt;
}

template <class T>
[[noreturn]] void reject_unknown(const std::vector<Named<T>>& list, const Term& word,
                                 const char* kind, const char* command) {
  const auto names = map_to_vector(list, &Named<T>::name);
  reject(word.head, "there is no ", kind, " '", word.text, "'",
         suggestion(word.text, names, cat("; `", command, "` lists them")));
}

}  // namespace

Session::Session(Team& live, const ReplOptions& given)
    : team(live),
      options(given),
      prompt_state(prompt_state_of(live)),
      cancel(given.cancel.value_or(CancelToken())) {
  for (const auto& [name, array] : options.arrays) prompt_state->values[name] = {array};
  const TeamLock locked = lock();
  state().default_cancel = &cancel;
}

Session::~Session() {
  const TeamLock locked = lock();  // Another thread's call may be using the token.
  state().default_cancel = nullptr;
  for (const auto& [name, array] : options.arrays) prompt_state->values.erase(name);
}

std::vector<Named<Shared>> Session::variables() const {
  std::vector<Shared> all = lock().store().variables();
  for (const auto& [name, function] : functions()) {
    const auto& used = callable_of(function).definition().variables();
    all.insert(all.end(), used.begin(), used.end());
  }
  std::ranges::copy(live_variables(), std::back_inserter(all));
  std::unordered_set<const Node*> seen;
  std::map<std::string, int> taken{{"", 1}};
  std::vector<Named<Shared>> named;
  for (const Shared& variable : all) {
    if (seen.insert(&node_of(variable)).second)
      named.push_back({unique_name(variable.name(), taken), variable});
  }
  return named;
}

std::vector<Named<Function>> Session::functions() const {
  std::map<std::string, int> taken;
  std::vector<Named<Function>> named;
  const TeamLock locked = lock();
  for (const auto& callable : state().functions.all()) {
    const std::string& name = callable->spec().name;
    named.push_back({unique_name(name.empty() ? "fn" : name, taken), as_function(callable)});
  }
  return named;
}

std::vector<std::string> Session::names() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables()) names.push_back(name);
  for (const auto& [name, value] : prompt_state->values) names.push_back(name);
  for (const auto& [name, function] : functions()) names.push_back(name);
  return names;
}

std::optional<Value> Session::find_value(const std::string& name) const {
  if (const auto found = prompt_state->values.find(name); found != prompt_state->values.end())
    return found->second;
  if (const auto variable = find_variable(name)) return Value{Expr(*variable)};
  return name == "_" ? last_shown : std::nullopt;
}

std::optional<Shared> Session::find_variable(const std::string& name) const {
  const auto is_contested = [](const std::string& own) {
    return live_variables_named(own).size() > (own.empty() ? 0 : 1);
  };
  if (!is_unambiguous(name, is_contested)) return find_named(variables(), name);
  const std::vector<Shared> found = live_variables_named(name);
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

std::optional<Function> Session::find_function(const std::string& name) const {
  const auto called = [&](const std::string& own) {
    const TeamLock locked = lock();
    return state().functions.named(own);
  };
  const auto is_contested = [&](const std::string& own) {  // One without a name is listed as "fn".
    return own.empty() || called(own).size() > 1 || (own == "fn" && !called("").empty());
  };
  if (!is_unambiguous(name, is_contested)) return find_named(functions(), name);
  const auto found = called(name);
  return found.empty() ? std::nullopt : std::optional(as_function(found[0]));
}

Shared Session::variable(const Term& name) const {
  if (const auto found = find_variable(name_in(name))) return *found;
  reject_unknown(variables(), name, "variable", "vars");
}

Function Session::function(const Term& name) const {
  if (const auto found = find_function(name.is(Term::Kind::call) ? name.text : name_in(name)))
    return *found;
  reject_unknown(functions(), name, "function", "funcs");
}

void Session::require_new(const std::string& name, Span where) const {
  if (find_variable(name)) {
    reject(where, "'", name, "' is a variable; `set ", typed_form(name),
           " = ...` changes its value");
  }
  if (find_function(name)) reject(where, "'", name, "' is a function; choose another name");
}

// The prompt's functions take their ordinals from the top down, away from the program's.
Function Session::define(const FunctionSpec& spec) {
  const auto callable = std::make_shared<Callable>(Access::state(team), spec);
  callable->join_team(lock(), ~prompt_state->functions_made++);
  return as_function(callable);
}

Array Session::compute(const Expr& expr) {
  if (node_of(expr).as<op::Variable>()) return team.get(Shared{expr});
  if (const auto input = input_behind(expr)) {
    fail("this depends on the input '", source_name(*input),
         "', so it has no value yet; `def` a function, and call that");
  }
  Team alone = side_team(1, DeviceKind::cpu, state().seed + prompt_state->computed++);
  for (const Expr& value : in_order({&expr, 1})) {
    if (node_of(value).as<op::Variable>()) alone.set(Shared{value}, team.get(Shared{value}), 0);
  }
  return alone.function({.outputs = {expr}})()[0];
}

Team Session::side_team(int workers, DeviceKind device, std::uint64_t seed) const {
  auto side = Access::make<Team>();
  Access::state(side) = std::make_shared<TeamState>(ForkOptions{workers, device, seed});
  Access::state(side)->default_cancel = &cancel;
  return side;
}

}  // namespace tutti::detail::prompt
