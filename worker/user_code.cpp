#include "worker/user_code.hpp"

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "compile/registry.hpp"
#include "core/float_mode.hpp"
#include "core/interruption.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

thread_local bool inside = false;
int worker_process = 0;

// The user's code gets the thread as the user left it, with its own OpenMP settings.
class InUserCode {
 public:
  explicit InUserCode(Device& device) : device_(device) {
    device.leave();
    inside = true;
  }
  InUserCode(const InUserCode&) = delete;
  ~InUserCode() noexcept(false) {
    inside = false;
    StandardFloatMode::enter();               // The code may have changed it.
    if (worker_process != 0) flush_output();  // A worker may be killed before it next could.
    device_.enter();
  }

 private:
  Device& device_;
  Interruptible never_{[] {}};  // Our exceptions must not pass through the user's code.
};

class TaskWorker final : public Worker {
 public:
  TaskWorker(const command::RunTask& order, Memory& memory, int rank, int team_size)
      : variables_(order.variables), memory_(memory), rank_(rank), team_size_(team_size) {}

  int rank() const override { return rank_; }
  int team_size() const override { return team_size_; }

  Array get(std::string_view name) const override {
    const std::size_t index = find(name);
    const auto changed = std::ranges::find(changes, index, &TaskReply::Change::variable);
    if (changed != changes.end()) return changed->value.copy();
    const auto& variable = variables_[index];
    if (variable.holder != rank_)
      fail("'", name, "' belongs to a stage or an expert of rank ", variable.holder,
           "; get it there");
    if (variable.handle.id == 0)
      fail("the value of '", name, "' was lost with a worker; set it again");
    Array value = uninitialized(variable.dtype, variable.shape);
    memory_.read_now(data_of(value), variable.handle);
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
    std::erase_if(changes, [&](const auto& change) { return change.variable == index; });
    changes.push_back({index, value.copy()});
  }

  std::vector<TaskReply::Change> changes;

 private:
  std::size_t find(std::string_view name) const {
    const auto count = std::ranges::count(variables_, name, &command::RunTask::Variable::name);
    if (count == 0) fail("there is no variable named '", name, "'");
    if (count > 1) fail(count, " variables are named '", name, "'; give them different names");
    return std::ranges::find(variables_, name, &command::RunTask::Variable::name) -
           variables_.begin();
  }

  const std::vector<command::RunTask::Variable>& variables_;
  Memory& memory_;
  int rank_;
  int team_size_;
};

}  // namespace

bool in_user_code() { return inside || (worker_process != 0 && worker_process == process_id()); }

void flush_output() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
}

void mark_worker_process() { worker_process = process_id(); }

BoundKernel::BoundKernel(int id, const Sizes& sizes, bool cpu_device)
    : body_(kernel_info(id).body), cpu_device_(cpu_device) {
  for (const auto* side : {&sizes.in, &sizes.out}) {
    for (const auto& [dtype, shape] : *side) {
      arrays_.push_back(cpu_device ? wrap(dtype, shape, nullptr) : uninitialized(dtype, shape));
    }
  }
  Access::inputs(call_).resize(sizes.in.size());
  Access::outputs(call_).resize(sizes.out.size());
}

void BoundKernel::run(Device& device, std::span<void* const> buffers, int rank,
                      std::int64_t first_row, const std::function<void()>& wait) {
  auto& inputs = Access::inputs(call_);
  auto& outputs = Access::outputs(call_);
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    Array& array = arrays_[i];
    if (cpu_device_) Access::data(array) = borrowed(buffers[i]);
    if (i < inputs.size())
      device.copy(data_of(array), buffers[i], bytes_of(array), Direction::to_cpu, Stream::compute);
    (i < inputs.size() ? inputs[i] : outputs[i - inputs.size()]) = array;
  }
  wait();
  for (const Array& output : outputs) std::fill_n(data_of(output), bytes_of(output), std::byte{});
  Access::rank(call_) = rank;
  Access::first_row(call_) = first_row;
  {
    const InUserCode scope(device);
    body_(call_);
  }
  // The body may have assigned another array to an output.
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Array& expected = arrays_[inputs.size() + i];
    if (outputs[i].dtype() != expected.dtype() || outputs[i].shape() != expected.shape()) {
      fail("output ", i, " is declared as ", expected.dtype(), expected.shape(),
           ", but the body set it to ", outputs[i].dtype(), outputs[i].shape());
    }
    copy_bytes(data_of(expected), data_of(outputs[i]), bytes_of(expected));
    device.copy(buffers[inputs.size() + i], data_of(expected), bytes_of(expected),
                Direction::to_device, Stream::compute);
  }
}

void BoundKernel::keep_outputs(std::vector<std::byte>& kept) {
  kept.clear();
  for (const Array& output : std::span(arrays_).subspan(Access::inputs(call_).size()))
    kept.insert(kept.end(), data_of(output), data_of(output) + bytes_of(output));
}

void BoundKernel::repeat(Device& device, std::span<void* const> buffers,
                         std::span<const std::byte> kept) {
  for (std::size_t i = Access::inputs(call_).size(); i < arrays_.size(); ++i) {
    const std::size_t bytes = bytes_of(arrays_[i]);
    ensure(bytes <= kept.size());
    device.copy(buffers[i], kept.data(), bytes, Direction::to_device, Stream::compute);
    kept = kept.subspan(bytes);
  }
}

TaskReply run_task(const command::RunTask& order, Memory& memory, int rank, int team_size) {
  const TaskInfo& task = task_info(order.task);
  TaskWorker worker(order, memory, rank, team_size);
  const std::string_view argument(reinterpret_cast<const char*>(order.argument.data),
                                  order.argument.size);
  try {
    const InUserCode scope(memory.device());
    std::string result = task.body(worker, argument);
    return {std::move(result), std::move(worker.changes)};
  } catch (...) {
    fail("the task '", task.name, "': ", current_exception_message());
  }
}

std::string current_exception_message() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return "out of memory";
  } catch (const std::exception& error) {
    return error.what();
  } catch (const char* text) {
    return text;
  } catch (const std::string& text) {
    return text;
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

}  // namespace tutti::detail
