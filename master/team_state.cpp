#include "master/team_state.hpp"

#include "core/process.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {
namespace {

void refuse_inside_user_code() {
  if (in_user_code()) {
    fail("a kernel or task may not use a team: the team is waiting for it to return; ",
         "a task can reach variables through its Worker");
  }
}

}  // namespace

TeamState::TeamState(const ForkOptions& options) : seed(options.seed), process_(process_id()) {
  refuse_inside_user_code();
  runtime_ = std::make_unique<Runtime>(options);
  store_ = std::make_unique<VariableStore>(*runtime_);
  assignment = runtime_->cluster().assignment();
  topology = {assignment.starts, runtime_->cluster().topology().host};
}

TeamState::~TeamState() {
  close();
  // If a runtime is left, this is a forked child's copy of the team, and may not stop its workers.
  std::ignore = runtime_.release();
}

void TeamState::close() noexcept {
  if (process_ != process_id()) return;
  // Inside a kernel this thread may hold the lock. The team then closes with its last Function.
  if (locked_by_.load(std::memory_order_relaxed) == std::this_thread::get_id()) return;
  const std::scoped_lock lock(mutex_);
  runtime_.reset();
  prompt_state.reset();
  store_.reset();
}

void TeamState::require_usable_here() const {
  refuse_inside_user_code();
  if (process_ != process_id()) {
    fail(
        "this team belongs to the parent of this process; call tutti::fork here for one of its "
        "own");
  }
}

std::vector<int> TeamState::pids() const {
  require_usable_here();
  return runtime_->pool().pids();
}

TeamLock::TeamLock(TeamState& team, Workers workers) : team_(team) {
  team.require_usable_here();
  lock_ = std::unique_lock(team.mutex_);
  if (!team.runtime_)
    fail("the team is gone: keep the Team alive for as long as its functions are used");
  cluster_lock_ = std::unique_lock(runtime().cluster());
  if (workers == Workers::required) runtime().pool().require_whole();
  team.locked_by_.store(std::this_thread::get_id(), std::memory_order_relaxed);
}

TeamLock::~TeamLock() {
  if (std::uncaught_exceptions() > exceptions_) runtime().cluster().note_refusal();
  store().settle_views();
  runtime().memory().end_operation();
  team_.locked_by_.store({}, std::memory_order_relaxed);
}

}  // namespace tutti::detail
