// Team's life, its functions, its data and its tasks. Its variables are in variables.cpp and
// collectives.cpp.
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
          stored.copies[rank].value.handle,
          holder};
}

// Replies have any size, and only the master allocates, so they take a second round trip.
// Those of other hosts' ranks stay empty.
std::vector<TaskReply> fetch_replies(TeamState& team) {
  std::vector<std::string_view> bytes(team.size);
  for (int rank = 0; rank < team.size; ++rank) {
    if (!team.hosts().is_here(rank)) continue;
    const std::size_t size = team.crew().reply_bytes(rank);
    std::byte* to = team.action<command::Fetch>(rank).to = team.resources().stage(size);
    bytes[rank] = {reinterpret_cast<const char*>(to), size};
  }
  team.run([] { return "fetches a task's results"; });
  std::vector<TaskReply> replies;
  replies.reserve(bytes.size());
  for (const std::string_view reply : bytes)
    replies.push_back(reply.empty() ? TaskReply() : Reader(reply).get<TaskReply>());
  return replies;
}

// What the other hosts need of a reply. The values that it set stay where they are.
struct ReplyOutline {
  int rank = 0;
  std::string result;
  std::vector<std::size_t> variables;
  std::vector<Shape> shapes;
  static auto fields(auto& s) { return std::tie(s.rank, s.result, s.variables, s.shapes); }
};

void share_replies(TeamState& team, const std::vector<Shared>& variables,
                   std::vector<TaskReply>& replies) {
  std::vector<ReplyOutline> own;
  for (int rank = 0; rank < team.size; ++rank) {
    if (!team.hosts().is_here(rank)) continue;
    ReplyOutline& outline = own.emplace_back(ReplyOutline{rank, replies[rank].result, {}, {}});
    for (const auto& [variable, value] : replies[rank].changes) {
      outline.variables.push_back(variable);
      outline.shapes.push_back(value.shape());
    }
  }
  team.hosts().agree([] { return "shares a task's results"; });
  for (std::vector<ReplyOutline>& outlines : team.hosts().gather(own)) {
    for (auto& [rank, result, changed, shapes] : outlines) {
      if (team.hosts().is_here(rank)) continue;
      replies[rank].result = std::move(result);
      for (std::size_t i = 0; i < changed.size(); ++i) {
        replies[rank].changes.push_back(
            {changed[i], wrap(variables[changed[i]].dtype(), std::move(shapes[i]), nullptr)});
      }
    }
  }
}

// A GPU's memory goes with its worker. The arena's does not.
void forget_values_of(TeamState& team, std::span<const int> ranks) {
  if (team.crew().on_cpu()) return;
  for (const Shared& variable : team.variables()) {
    for (const int rank : ranks) team.stored(variable).copies[rank].value = {};
  }
}

}  // namespace

Team fork(ForkOptions options) {
  auto team = Access::make<Team>();
  TeamState& state = *(Access::state(team) = std::make_shared<TeamState>(options));
  const TeamState::Turn turn(state, false);
  state.hosts().allow_time_to_start();
  state.watch().follow_environment(state.hosts());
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

int Team::host() const { return state().host; }

int Team::hosts() const { return state().host_count; }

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
  team.run([] { return "distributes its functions"; });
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
  const Bytes staged{team.resources().stage_copy(argument.data(), argument.size()),
                     argument.size()};
  for (int rank = 0; rank < team.size; ++rank) {
    command::RunTask order{Access::id(task), staged, {}};
    for (const Shared& variable : variables)
      order.variables.push_back(entry_for(variable, team.stored(variable), rank));
    team.action<command::RunTask>(rank) = std::move(order);
  }
  team.run([&] {
    std::vector<std::string> names;
    names.reserve(variables.size());
    for (const Shared& variable : variables) names.push_back('\'' + variable.name() + '\'');
    return cat("runs the task '", task_info(Access::id(task)).name, "' with ", summary(names));
  });
  std::vector<TaskReply> replies = fetch_replies(team);
  if (team.hosts().several()) share_replies(team, variables, replies);

  std::vector<std::string> results;
  Writes writes(team);
  for (TaskReply& reply : replies) {
    for (const auto& [variable, value] : reply.changes)
      writes.set(team.stored(variables[variable]), static_cast<int>(results.size()), value);
    results.push_back(std::move(reply.result));
  }
  writes.commit();
  return results;
}

std::vector<std::string> Team::from_each_host(std::string_view own) {
  TeamState& team = state();
  const TeamState::Turn turn(team, false);
  const std::string bytes(own);
  team.hosts().agree([] { return "exchanges bytes with the other hosts"; });
  return team.hosts().gather(bytes);
}

std::uint64_t Team::bytes_sent() const {
  const TeamState::Turn turn(state(), false);
  return state().hosts().bytes_sent();
}

void Team::restart() {
  TeamState& team = state();
  const TeamState::Turn turn(team, false);
  team.crew().restart([&](std::span<const int> replaced) { forget_values_of(team, replaced); });
  recover_lost_copies(team);
}

}  // namespace tutti
