#include "worker/user_code.hpp"

#include <cstdio>
#include <iostream>

#include "core/float_mode.hpp"
#include "core/process.hpp"

namespace tutti::detail {
namespace {

thread_local bool inside = false;
int worker_process = 0;  // A worker's process id. It does not match in a child that a task forks.

}  // namespace

bool in_user_code() { return inside || (worker_process != 0 && worker_process == process_id()); }

void flush_output() {
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
}

void mark_worker_process() { worker_process = process_id(); }

UserCodeScope::UserCodeScope(Device& device) : device_(device) {
  device.leave();
  inside = true;
}

UserCodeScope::~UserCodeScope() noexcept(false) {
  inside = false;
  StandardFloatMode::enter();               // The user's code may have changed the mode.
  if (worker_process != 0) flush_output();  // A worker may be killed before its next chance.
  device_.enter();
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
