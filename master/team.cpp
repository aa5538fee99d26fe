// Team's life, its functions, its data and its tasks. Its variables are in variables.cpp.
#include "tutti/team.hpp"

#include <algorithm>
#include <set>

#include "compile/registry.hpp"
#include "master/callable.hpp"
#include "master/holders.hpp"
#include "master/transfer.hpp"

namespace tutti {

using namespace detail;

namespace {

// A task finds variables by name: the team's own, and any other whose name is not taken by those.
std::vector<Shared> variables_for_tasks(TeamState& team) {
  std::vector<Shared> variables = team.variables();
  std::set<std::string> taken;
  for (const Shared& variable : variables) taken.insert(variable.name());
  for (const Shared& variable : live_variables()) {
    if (!taken.contains(variable.name())) variables.push_back(variable);
  }
  for (const Shared& variable : variables) team.stored(variable);
  return variables;
}

command::RunTask::Variable entry_for(const Shared& variable, const Stored& stored, int rank) {
  Shape declared;
  for (const Dim dim : variable.dims()) declared.push_back(dim.fixed().value_or(-1));
  const int holder = stored.holder(rank);
  return {variable.name(),
          variable.dtype(),
          std::move(declared),
          stored.copies[holder].shape,
          stored.copies[rank].value.slab,
          holder};
}

// Replies have any size, and only the master allocates, so they take a second round trip.
std::vector<TaskReply> fetch_replies(TeamState& team) {
  std::vector<std::string_view> bytes;
  for (int rank = 0; rank < team.size; ++rank) {
    const std::size_t size = team.crew().reply_bytes(rank);
    std::byte* to = team.action<command::Fetch>(rank).to = team.resources().stage(size);
    bytes.emplace_back(reinterpret_cast<const char*>(to), size);
  }
  team.run();
  std::vector<TaskReply> replies;
  replies.reserve(bytes.size());
  for (const std::string_view reply : bytes) replies.push_back(Reader(reply).get<TaskReply>());
  return replies;
}

// A GPU's memory goes with its worker. The arena's does not.
void forget_values_of(TeamState& team, std::span<const int> ranks) {
  if (team.crew().on_host()) return;
  for (const Shared& variable : team.variables()) {
    for (const int rank : ranks) team.stored(variable).copies[rank].value = {};
  }
}

}  // namespace

Team fork(ForkOptions options) {
  auto team = Access::make<Team>();
  Access::state(team) = std::make_shared<TeamState>(options);
  Access::state(team)->watch().follow_environment(true);
  return team;
}

Team::Team(Team&& other) noexcept = default;

Team& Team::operator=(Team&& other) noexcept {
  Team taken(std::move(other));
  state_.swap(taken.state_);  // It closes the old team as it goes.
  return *this;
}

Team::~Team() {
  if (state_) state_->close();
}

TeamState& Team::state() const {
  if (!state_) fail("this Team was moved from");
  return *state_;
}

int Team::size() const { return state().size; }

DeviceKind Team::device() const { return state().device; }

std::vector<int> Team::pids() const { return state().pids(); }

Function Team::function(FunctionSpec spec) {  // NOLINT(performance-unnecessary-value-param)
  TeamState& team = state();
  Function function;
  try {
    // Before the turn: this may run the user's gradient rules, and takes a while.
    Access::callable(function) = std::make_shared<Callable>(state_, spec);
  } catch (const Error& error) {
    fail(spec.name.empty() ? "" : spec.name + ": ", error.what());
  }
  const TeamState::Turn turn(team, false);
  Access::callable(function)->enroll(Access::callable(function), team.functions_made++);
  return function;
}

void Team::distribute() {
  TeamState& team = state();
  std::vector<std::shared_ptr<Callable>> functions;
  const TeamState::Turn turn(team);
  std::vector<command::Load> loads(team.size);
  for (const auto& weak : team.functions) {
    if (auto function = weak.lock()) functions.emplace_back(std::move(function))->prepare(loads);
  }
  for (int rank = 0; rank < team.size; ++rank)
    team.action<command::Load>(rank) = std::move(loads[rank]);
  team.run();
}

Array Team::data(const Array& value) {
  state().require_usable_here();
  Array copy =
      wrap(value.dtype(), value.shape(), Arena::instance().allocate(bytes_of(value)), true);
  copy_bytes(data_of(copy), data_of(value), bytes_of(value));
  return copy;
}

Array Team::data(DType dtype, Shape shape) {
  state().require_usable_here();
  Block block = Arena::instance().allocate_zeroed(byte_count(dtype, shape));
  return wrap(dtype, std::move(shape), std::move(block), true);
}

std::vector<std::string> Team::run(Task task, std::string_view argument) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  task_info(Access::id(task));  // Refuses an empty Task.
  const std::vector<Shared> variables = variables_for_tasks(team);
  const Bytes staged{team.resources().stage(argument.data(), argument.size()), argument.size()};
  for (int rank = 0; rank < team.size; ++rank) {
    command::RunTask order{Access::id(task), staged, {}};
    for (const Shared& variable : variables)
      order.variables.push_back(entry_for(variable, team.stored(variable), rank));
    team.action<command::RunTask>(rank) = std::move(order);
  }
  team.run();

  std::vector<std::string> results;
  Writes writes(team);
  for (TaskReply& reply : fetch_replies(team)) {
    for (const auto& [variable, value] : reply.changes)
      writes.set(team.stored(variables[variable]), static_cast<int>(results.size()), value);
    results.push_back(std::move(reply.result));
  }
  writes.commit();
  return results;
}

void Team::restart() {
  TeamState& team = state();
  const TeamState::Turn turn(team, false);
  team.crew().restart([&](std::span<const int> replaced) { forget_values_of(team, replaced); });
  recover_lost_copies(team);
}

}  // namespace tutti
