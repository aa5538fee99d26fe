// Team::run. A task runs on every rank with a list of the variables that it may use by name. Each
// rank replies with its result and the values that it set, and one Transaction then commits those.
#include <unordered_set>

#include "compile/registry.hpp"
#include "core/storage.hpp"
#include "master/team_state.hpp"
#include "master/variables/transaction.hpp"

namespace tutti {

using namespace detail;

namespace {

// A task sees the team's own variables, and any other whose name is not taken by one of those.
Variables variables_for_tasks(VariableStore& store) {
  Variables variables = store.variables();
  std::unordered_set<std::string> taken;
  for (const Shared& variable : variables) taken.insert(variable.name());
  for (const Shared& variable : live_variables()) {
    if (!taken.contains(variable.name())) store.storage(variables.emplace_back(variable));
  }
  return variables;
}

command::RunTask::Variable entry_for(const Shared& variable, const StoredVariable& stored,
                                     int rank) {
  Shape declared;
  for (const Dim dim : variable.dims()) declared.push_back(dim.fixed().value_or(-1));
  const int owner = stored.owner(rank);
  const BufferHandle handle = stored.copies[rank].value.handle;
  return {variable.name(), variable.dtype(), declared, stored.copies[owner].shape, handle, owner};
}

// Returns the replies of this host's ranks. A reply has any size, and only the master allocates, so
// they take a second round trip.
std::vector<TaskReply> fetch_replies(Runtime& runtime) {
  std::vector<std::string_view> bytes(runtime.cluster().local_size());
  for (int rank = runtime.cluster().first_rank(); std::string_view & reply : bytes) {
    const std::size_t size = runtime.pool().reply_bytes(rank);
    std::byte* to = runtime.action<command::Fetch>(rank++).to = runtime.memory().stage(size);
    reply = {reinterpret_cast<const char*>(to), size};
  }
  runtime.run([] { return "fetches a task's results"; });
  std::vector<TaskReply> replies;
  replies.reserve(bytes.size());
  for (const std::string_view reply : bytes) replies.push_back(Reader(reply).get<TaskReply>());
  return replies;
}

}  // namespace

std::vector<std::string> Team::run(Task task, std::string_view argument) {
  const TeamLock team(state());
  Runtime& runtime = team.runtime();
  Cluster& cluster = runtime.cluster();
  const TaskInfo& info = task_info(Access::id(task));
  const Variables variables = variables_for_tasks(team.store());
  const Bytes staged{runtime.memory().stage_copy(argument.data(), argument.size()),
                     argument.size()};
  for (int rank = 0; rank < size(); ++rank) {
    auto& order = runtime.action<command::RunTask>(rank) = {Access::id(task), staged, {}};
    for (const Shared& variable : variables)
      order.variables.push_back(entry_for(variable, team.store().storage(variable), rank));
  }
  const auto quote = [](const Shared& variable) { return '\'' + variable.name() + '\''; };
  runtime.run(
      [&] { return cat("runs the task '", info.name, "' with ", summary(variables, quote)); });

  std::vector<TaskReply> replies = fetch_replies(runtime);
  // Every host needs the rest of each reply, but the values that a rank set stay on its own host.
  std::vector<std::vector<Array>> values(size());
  for (int rank = cluster.first_rank(); TaskReply & reply : replies)
    values[rank++].swap(reply.values);
  cluster.agree([] { return "shares a task's results"; });
  replies = cluster.concatenate(std::move(replies));

  std::vector<std::string> results;
  Transaction transaction(runtime);
  for (int rank = 0; TaskReply & reply : replies) {
    for (std::size_t i = 0; i < reply.variables.size(); ++i) {
      const Shared& variable = variables[reply.variables[i]];
      // Of a value on another host, only the shape is needed.
      const Array value = cluster.is_here(rank) ? values[rank][i]
                                                : wrap(variable.dtype(), reply.shapes[i], nullptr);
      transaction.set(team.store().storage(variable), rank, value);
    }
    results.push_back(std::move(reply.result));
    ++rank;
  }
  transaction.commit();
  return results;
}

}  // namespace tutti
