#include "master/state.hpp"

#include "compile/definition.hpp"
#include "compile/registry.hpp"
#include "core/process.hpp"
#include "master/transfer.hpp"

namespace tutti::detail {
namespace {

void refuse_inside_user_code() {
  if (in_user_code()) {
    fail("a kernel or task may not use a team: the team is waiting for it to return; ",
         "a task can reach variables through its Worker");
  }
}

std::unique_ptr<Crew> start_crew(const ForkOptions& options) {
  refuse_inside_user_code();
  return std::make_unique<Crew>(options);
}

}  // namespace

TeamState::TeamState(const ForkOptions& options) : TeamState(options, start_crew(options)) {}

TeamState::TeamState(const ForkOptions& options, std::unique_ptr<Crew> crew)
    : size(crew->size()),
      host(crew->hosts().topology().host),
      host_count(crew->hosts().topology().hosts()),
      device(crew->device()),
      seed(options.seed),
      owner_(process_id()),
      resources_(std::make_unique<Resources>(crew->on_cpu(), crew->hosts().topology())),
      workspaces_(size),
      commands_(size),
      crew_(std::move(crew)) {}

TeamState::~TeamState() {
  close();
  if (!crew_) return;
  // This is a copy of another process's team, whose workers are not ours to stop.
  std::ignore = crew_.release();
  drop_variables();
}

// Storage is found by the team's address, which a later team may get.
void TeamState::drop_variables() {
  for (const Shared& variable : variables()) {
    const std::scoped_lock tables(tables_mutex());
    node_of(variable).variable->storage.erase(this);
  }
}

void TeamState::close() noexcept {
  if (owner_ != process_id()) return;
  // From inside a kernel this thread may hold the lock. The last function to go then closes.
  if (holder_.load() == std::this_thread::get_id()) return;
  const std::scoped_lock lock(mutex_);
  if (!crew_) return;
  crew_.reset();
  watch_.finish();
  workbench.reset();
  drop_variables();
  workspaces_.clear();
  resources_.reset();
}

void TeamState::require_usable_here() const {
  refuse_inside_user_code();
  if (owner_ != process_id()) {
    fail(
        "this team belongs to the parent of this process; call tutti::fork here for one of its "
        "own");
  }
}

std::vector<int> TeamState::pids() const {
  require_usable_here();
  return crew_->pids();
}

TeamState::Turn::Turn(TeamState& team, bool needs_workers) : team_(team) {
  team.require_usable_here();
  lock_ = std::unique_lock(team.mutex_);
  if (!team.crew_)
    fail("the team is gone: keep the Team alive for as long as its functions are used");
  hosts_lock_ = std::unique_lock(team.hosts());
  if (needs_workers) team.crew_->require_whole();
  team.holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

TeamState::Turn::~Turn() {
  if (std::uncaught_exceptions() > exceptions_) team_.hosts().note_refusal();
  team_.resources_->end_turn();
  team_.holder_.store({}, std::memory_order_relaxed);
}

std::span<Command> TeamState::commands_here(bool solo) {
  const Topology topology = hosts().topology();
  return std::span(commands_).subspan(topology.starts[host],
                                      solo ? (host == 0 ? 1 : 0) : topology.ranks_on(host));
}

void TeamState::run_on_all(const CancelToken* cancel) {
  try {
    crew_->run(commands_, cancel);
  } catch (const Cancelled&) {
    resources_->all_have_read();
    throw;
  } catch (const WorkerError&) {
    resources_->all_have_read();
    throw;
  }
  resources_->all_have_read();
}

BufferHandle TeamState::workspace(int rank, std::size_t bytes) {
  OwnedSlab& workspace = workspaces_[rank];
  if (!workspace || !worth_keeping(workspace.size(), bytes)) {
    workspace = {};
    try {
      workspace = resources_->allocate(rank, bytes);
    } catch (const Error& error) {
      fail(error.what(), "; run the call in more `slices`, or on a smaller batch");
    }
  }
  return workspace.handle;
}

void TeamState::drop_workspaces() {
  for (OwnedSlab& workspace : workspaces_) workspace = {};
}

Stored& TeamState::stored(const Shared& variable, const std::vector<int>& holders) {
  require_variable(variable);
  VariableInfo& info = *node_of(variable).variable;
  {
    const std::scoped_lock lock(tables_mutex());
    if (const auto found = info.storage.find(this); found != info.storage.end()) {
      return *static_cast<Stored*>(found->second.get());
    }
  }
  auto stored = std::make_shared<Stored>();
  stored->name = variable.name();
  stored->copies.resize(size);
  stored->holders = holders;
  const Array initial = info.initial();
  Writes writes(*this);
  is_sliced(variable) ? writes.scatter(*stored, from_first_host(*this, *stored, initial), {})
                      : writes.broadcast(*stored, initial);
  writes.commit();
  const std::scoped_lock lock(tables_mutex());
  info.storage[this] = stored;
  return *stored;
}

std::vector<Shared> TeamState::variables() {
  std::vector<Shared> variables = live_variables();
  const std::scoped_lock lock(tables_mutex());
  std::erase_if(variables, [&](const Shared& variable) {
    return !node_of(variable).variable->storage.contains(this);
  });
  return variables;
}

}  // namespace tutti::detail
