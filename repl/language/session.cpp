#include "repl/language/session.hpp"

#include <algorithm>
#include <set>

#include "compile/registry.hpp"

namespace tutti::detail::prompt {
namespace {

std::shared_ptr<Workbench> workbench_of(Team& team) {
  if (team.hosts() > 1)
    fail("repl cannot serve a team that spans hosts: only host 0 would get the commands");
  TeamState& state = *Access::state(team);
  const TeamState::Turn turn(state, false);
  if (!state.workbench) state.workbench = std::make_shared<Workbench>();
  return std::static_pointer_cast<Workbench>(state.workbench);
}

std::string unique_name(const std::string& wanted, std::set<std::string>& taken) {
  std::string name = wanted;
  for (int number = 2; !taken.insert(name).second; ++number) name = cat(wanted, '_', number);
  return name;
}

template <class T>
std::optional<T> find_named(const std::vector<Named<T>>& list, const std::string& name) {
  for (const Named<T>& entry : list) {
    if (entry.name == name) return entry.item;
  }
  return std::nullopt;
}

template <class T>
T require_named(const std::vector<Named<T>>& list, const Term& word, const char* kind,
                const char* command) {
  const std::string& name = word.is(Term::Kind::call) ? word.text : name_in(word);
  if (const auto found = find_named(list, name)) return *found;
  std::vector<std::string> names;
  names.reserve(list.size());
  for (const Named<T>& entry : list) names.push_back(entry.name);
  reject(word.head, "there is no ", kind, " '", name, "'",
         suggestion(name, names, cat("; `", command, "` lists them")));
}

}  // namespace

Session::Session(Team& live, const ReplOptions& given)
    : team(live),
      options(given),
      bench(workbench_of(live)),
      cancel(given.cancel.value_or(CancelToken())) {
  state().prompts_cancel.store(&cancel);
  for (const auto& [name, array] : options.arrays) bench->values[name] = {array};
}

Session::~Session() {
  const TeamState::Turn turn(state(), false);  // Another thread's call may be using the token.
  state().prompts_cancel.store(nullptr);
  for (const auto& [name, array] : options.arrays) bench->values.erase(name);
}

std::vector<Named<Shared>> Session::variables() const {
  std::vector<Shared> all;
  {
    const TeamState::Turn turn(state(), false);
    all = state().variables();
  }
  for (const auto& [name, function] : functions()) {
    const auto& used = callable_of(function).definition().variables();
    all.insert(all.end(), used.begin(), used.end());
  }
  std::ranges::copy(live_variables(), std::back_inserter(all));
  std::set<const Node*> seen;
  std::set<std::string> taken{""};
  std::vector<Named<Shared>> named;
  for (const Shared& variable : all) {
    if (seen.insert(&node_of(variable)).second)
      named.push_back({unique_name(variable.name(), taken), variable});
  }
  return named;
}

std::vector<Named<Function>> Session::functions() const {
  std::set<std::string> taken;
  std::vector<Named<Function>> named;
  const TeamState::Turn turn(state(), false);
  for (const auto& weak : state().functions) {
    Function function;
    if (Access::callable(function) = weak.lock(); !Access::callable(function)) continue;
    const std::string& name = callable_of(function).spec().name;
    named.push_back({unique_name(name.empty() ? "fn" : name, taken), function});
  }
  return named;
}

std::vector<std::string> Session::names() const {
  std::vector<std::string> names;
  for (const auto& [name, variable] : variables()) names.push_back(name);
  for (const auto& [name, value] : bench->values) names.push_back(name);
  for (const auto& [name, function] : functions()) names.push_back(name);
  return names;
}

std::optional<Value> Session::find_value(const std::string& name) const {
  if (const auto found = bench->values.find(name); found != bench->values.end())
    return found->second;
  if (const auto variable = find_variable(name)) return Value{Expr(*variable)};
  return std::nullopt;
}

std::optional<Shared> Session::find_variable(const std::string& name) const {
  return find_named(variables(), name);
}

std::optional<Function> Session::find_function(const std::string& name) const {
  return find_named(functions(), name);
}

Shared Session::variable(const Term& name) const {
  name_in(name);
  return require_named(variables(), name, "variable", "vars");
}

Function Session::function(const Term& name) const {
  return require_named(functions(), name, "function", "funcs");
}

void Session::require_new(const std::string& name, Span where) const {
  if (find_variable(name)) {
    reject(where, "'", name, "' is a variable; `set ", typed_form(name),
           " = ...` changes its value");
  }
  if (find_function(name)) reject(where, "'", name, "' is a function; choose another name");
}

Function Session::define(const FunctionSpec& spec) {
  Function function;
  auto& callable = Access::callable(function) =
      std::make_shared<Callable>(Access::state(team), spec);
  const TeamState::Turn turn(state(), false);
  callable->enroll(callable, ~bench->functions_made++);
  return function;
}

Array Session::compute(const Expr& expr) {
  if (node_of(expr).as<op::Variable>()) return team.get(Shared{expr});
  if (const auto input = input_behind(expr)) {
    fail("this depends on the input '", title_of(*input),
         "', so it has no value yet; `def` a function, and call that");
  }
  Team alone = side_team(1, DeviceKind::cpu, state().seed + bench->computed++);
  for (const Expr& value : in_order({&expr, 1})) {
    if (node_of(value).as<op::Variable>()) alone.set(Shared{value}, team.get(Shared{value}), 0);
  }
  return alone.function({.outputs = {expr}})()[0];
}

Team Session::side_team(int workers, DeviceKind device, std::uint64_t seed) const {
  auto side = Access::make<Team>();
  Access::state(side) = std::make_shared<TeamState>(ForkOptions{workers, device, seed});
  Access::state(side)->prompts_cancel.store(&cancel);
  return side;
}

}  // namespace tutti::detail::prompt
