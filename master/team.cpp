// The members of Team for its lifetime, its functions and its shared arrays. Those for variables
// and tasks are in variables/.
#include "tutti/team.hpp"

#include "core/storage.hpp"
#include "master/call/callable.hpp"
#include "master/variables/relocation.hpp"

namespace tutti {

using namespace detail;

Team fork(ForkOptions options) {  // NOLINT(performance-unnecessary-value-param)
  auto team = Access::make<Team>();
  Access::state(team) = std::make_shared<TeamState>(options);
  const TeamLock lock(*Access::state(team), TeamLock::Workers::may_be_lost);
  lock.runtime().cluster().allow_time_to_start();
  lock.runtime().tracer().start(options);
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

int Team::size() const { return state().topology.team_size(); }

int Team::host() const { return state().topology.host; }

int Team::hosts() const { return state().topology.hosts(); }

DeviceKind Team::device() const { return state().assignment.device; }

std::vector<int> Team::pids() const { return state().pids(); }

Function Team::function(FunctionSpec spec) {  // NOLINT(performance-unnecessary-value-param)
  TeamState& team = state();
  Function function;
  try {
    // This comes before the lock, since it may run the user's gradient rules, and takes a while.
    Access::callable(function) = std::make_shared<Callable>(state_, spec);
  } catch (const Error& error) {
    fail(spec.name.empty() ? "" : spec.name + ": ", error.what());
  }
  const TeamLock lock(team, TeamLock::Workers::may_be_lost);
  Access::callable(function)->join_team(lock, team.functions_made++);
  return function;
}

void Team::distribute() {
  std::vector<std::shared_ptr<Callable>> functions;
  const TeamLock team(state());
  functions = state().functions.all();
  std::vector<command::Load> loads(size());
  for (const auto& function : functions) function->prepare(team, loads);
  for (int rank = 0; rank < size(); ++rank)
    team.runtime().action<command::Load>(rank) = std::move(loads[rank]);
  team.runtime().run([] { return "distributes its functions"; });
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

std::vector<std::string> Team::from_each_host(std::string_view own) {
  const TeamLock team(state(), TeamLock::Workers::may_be_lost);
  std::string bytes(own);
  team.runtime().cluster().agree([] { return "exchanges bytes with the other hosts"; });
  return team.runtime().cluster().gather(std::move(bytes));
}

std::uint64_t Team::bytes_sent() const {
  return TeamLock(state(), TeamLock::Workers::may_be_lost).runtime().cluster().bytes_sent();
}

void Team::restart() {
  const TeamLock team(state(), TeamLock::Workers::may_be_lost);
  ++state().turns;
  team.runtime().pool().restart(
      [&](std::span<const int> replaced) { team.store().forget_values_of(replaced); });
  recover_lost_copies(team.store());
}

}  // namespace tutti
