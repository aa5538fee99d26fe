// Telling a process from its forked children, which inherit copies of all its objects.
#pragma once

#include <mutex>

namespace tutti::detail {

// getpid(), without the system call.
int process_id();

// As ps shows it: 'T' if it is stopped, and 't' if a debugger holds it. 0 if there is none.
char process_state(int pid);

// Guards the library's small process-wide tables. Every fork takes it first, so no child inherits
// a table that is half changed, or a lock whose holder it does not have.
std::recursive_mutex& tables_mutex();

}  // namespace tutti::detail
