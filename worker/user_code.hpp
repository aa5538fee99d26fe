// The boundary between tutti and the user's C++, which runs on the ranks as kernels and tasks.
#pragma once

#include <string>

#include "core/interruption.hpp"
#include "device/device.hpp"

namespace tutti::detail {

// A kernel's or task's body runs within this scope. The body gets the thread as the user left it,
// with the user's own OpenMP settings, so the device is left for that time.
class UserCodeScope {
 public:
  explicit UserCodeScope(Device& device);
  UserCodeScope(const UserCodeScope&) = delete;
  ~UserCodeScope() noexcept(false);

 private:
  Device& device_;
  Interruptible never_{[] {}};  // Our exceptions must not pass through the user's code.
};

// Whether this thread is inside a kernel or a task. Using a team from there would deadlock.
bool in_user_code();
// Makes in_user_code true on every thread of this process. A worker runs no other code of the
// user's, so any thread that asks there was started by a kernel or a task.
void mark_worker_process();

// Writes out what the standard streams, and all those of stdio, have buffered.
void flush_output();

// Returns the message of the exception that is being handled, which may be of any type.
std::string current_exception_message();

}  // namespace tutti::detail
