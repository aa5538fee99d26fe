// The part of a Callable that finds room for a call before it starts, or says what would fit.
#include <algorithm>

#include "master/call/callable.hpp"
#include "master/variables/census.hpp"

namespace tutti::detail {
namespace {

// A GPU's rank allocates a buffer when it first meets its id, which would be within the call.
void allocate_on_gpus(Runtime& runtime, int ranks) {
  std::vector<BufferHandle> workspaces(runtime.size());
  for (int rank = 0; rank < ranks; ++rank)
    workspaces[rank] = runtime.action<command::Call>(rank).workspace;
  runtime.keeping_calls([&] {
    for (int rank = 0; rank < runtime.size(); ++rank)
      runtime.action<command::Transfer>(rank) = {.allocations = {workspaces[rank]}};
    runtime.run([] { return "allocates its workspaces"; });
  });
}

}  // namespace

void Callable::allocate_workspaces(const TeamLock& team, const Request& request,
                                   CallBuilder& commands, Sharing sharing) {
  Runtime& runtime = team.runtime();
  DeviceMemory& memory = runtime.memory();
  memory.workspace_use = commands.size_workspaces(sharing);
  try {
    const std::uint64_t known = memory.workspaces_made();
    commands.add_workspaces(sharing);
    // Other hosts would not be ready for a command that only this one needs.
    if (memory.traits.asynchronous && memory.workspaces_made() != known &&
        team_->topology.hosts() == 1)
      allocate_on_gpus(runtime, binding_.mesh.size());
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error& error) {
    memory.free_workspaces();
    if (request.only_allocates) throw;
    const std::string needs = memory_use(team.store()).text();
    fail(error.what(), ". The call needs: ", needs, "; ", advice_on_memory(team, request));
  }
}

// Tries ever more slices, until the workspaces of a call that did not fit can be allocated.
std::string Callable::advice_on_memory(const TeamLock& team, Request request) {
  // To fetch or to count rows takes an exchange, for which the other hosts would not be ready.
  if ((binding_.batch.moves_rows || request.options.own_rows) && team_->topology.hosts() > 1)
    return "run it in more `slices`, or on a smaller batch";
  const std::int64_t rows = binding_.batch.has_rows ? binding_.batch.count : 1;
  for (CallOptions options = request.options; options.slices < rows;) {
    options.slices = static_cast<int>(
        std::min<std::int64_t>({2 * std::int64_t{options.slices}, rows, INT32_MAX}));
    try {
      execute(team, {request.arguments, options, request.solo, request.as_written,
                     request.keeps_variables, true});
      team.runtime().memory().free_workspaces();
      return cat("it would fit with `slices` = ", options.slices);
    } catch (const WorkerLost&) {
      throw;
    } catch (const Error&) {  // It does not fit yet, or the function cannot take slices.
      if (options.slices == INT32_MAX) break;
    }
  }
  team.runtime().memory().free_workspaces();
  return "more `slices` would not help, so use a smaller batch or model";
}

}  // namespace tutti::detail
