// Running the user's kernels and tasks.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "compile/schedule/schedule.hpp"
#include "device/device.hpp"
#include "worker/command.hpp"
#include "worker/memory.hpp"

namespace tutti::detail {

// Whether this thread is inside a kernel or a task. Using a team from there would deadlock.
bool in_user_code();
// A worker process runs nothing else, whichever thread asks.
void mark_worker_process();

// Writes out what the standard streams, and all those of stdio, have buffered.
void flush_output();

// A kernel step for one set of shapes. Off the host, its buffers are staged through host memory.
class BoundKernel {
 public:
  BoundKernel(int id, const Sizes& sizes, bool cpu_device);
  void run(Device& device, std::span<void* const> buffers, int rank, std::int64_t first_row,
           const std::function<void()>& wait);
  void keep_outputs(std::vector<std::byte>& kept);  // Those of the last run.
  // In place of a run: gives the outputs that were kept of one with the same shapes.
  void repeat(Device& device, std::span<void* const> buffers, std::span<const std::byte> kept);

 private:
  const std::function<void(KernelCall&)>& body_;
  bool cpu_device_;
  std::vector<Array> arrays_;  // Inputs, then outputs.
  KernelCall call_;
};

TaskReply run_task(const command::RunTask& order, Memory& memory, int rank, int team_size);

// The message of the exception that is being handled.
std::string current_exception_message();

}  // namespace tutti::detail
