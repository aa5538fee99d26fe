#include "worker/run/task.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "compile/registry.hpp"
#include "core/message.hpp"
#include "core/storage.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {
namespace {

// The Worker that a task sees. What the task sets is only collected here. The master applies it
// once the task has succeeded on every rank.
class TaskWorker final : public Worker {
 public:
  TaskWorker(const command::RunTask& order, Backend& backend)
      : variables_(order.variables), backend_(backend) {
    for (std::size_t i = 0; i < variables_.size(); ++i) by_name_.emplace(variables_[i].name, i);
  }

  int rank() const override { return backend_.mailbox.rank(); }
  int team_size() const override { return backend_.mailbox.team_size(); }

  Array get(std::string_view name) const override {
    const std::size_t index = find(name);
    if (changes.contains(index)) return changes.at(index).copy();
    const auto& variable = variables_[index];
    if (variable.owner != rank())
      fail("'", name, "' belongs to a stage or an expert of rank ", variable.owner,
           "; get it there");
    if (variable.handle.id == 0)
      fail("the value of '", name, "' was lost with a worker; set it again");
    Array value = uninitialized(variable.dtype, variable.shape);
    const DeviceGuard guard(backend_.device);  // The user's code runs with the device left.
    backend_.read_now(value, backend_.address(variable.handle));
    return value;
  }

  void set(std::string_view name, const Array& value) override {
    const std::size_t index = find(name);
    const auto& variable = variables_[index];
    const auto fits = [](std::int64_t declared, std::int64_t extent) {
      return declared < 0 || declared == extent;
    };
    if (value.dtype() != variable.dtype ||
        !std::ranges::equal(variable.declared, value.shape(), fits)) {
      fail("the variable '", name, "' is ", variable.dtype, variable.shape,
           ", so it cannot be set to ", value.dtype(), value.shape(),
           "; only a named axis may change its length");
    }
    changes.insert_or_assign(index, value.copy());
  }

  std::map<std::size_t, Array> changes;  // By index in RunTask::variables.

 private:
  std::size_t find(std::string_view name) const {
    const std::size_t count = by_name_.count(name);
    if (count == 0) fail("there is no variable named '", name, "'");
    if (count > 1) fail(count, " variables are named '", name, "'; give them different names");
    return by_name_.find(name)->second;
  }

  const std::vector<command::RunTask::Variable>& variables_;
  Backend& backend_;
  std::unordered_multimap<std::string_view, std::size_t> by_name_;
};

}  // namespace

TaskReply run_task(const command::RunTask& order, Backend& backend) {
  const TaskInfo& task = task_info(order.task);
  TaskWorker worker(order, backend);
  const std::string_view argument(reinterpret_cast<const char*>(order.argument.data),
                                  order.argument.size);
  try {
    const UserCodeScope scope(backend.device);
    TaskReply reply{task.body(worker, argument)};
    for (const auto& [variable, value] : worker.changes) {
      reply.variables.push_back(variable);
      reply.shapes.push_back(value.shape());
      reply.values.push_back(value);
    }
    return reply;
  } catch (...) {
    // `fail` would escape the newlines of a traceback.
    throw Error(cat("the task '", task.name, "': ", current_exception_message()));
  }
}

}  // namespace tutti::detail
