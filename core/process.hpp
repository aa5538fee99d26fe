// Helpers for code that must survive a fork. A forked child inherits copies of all its parent's
// objects, so an object that owns something compares process ids before it releases that.
#pragma once

#include <mutex>

namespace tutti::detail {

// Returns getpid(), without the system call.
int process_id();

// Returns a process's state as ps shows it: 'T' if it is stopped, and 't' if a debugger holds it.
// Returns 0 if there is no such process.
char process_state(int pid);

// Guards the library's small process-wide tables. Every fork takes this mutex first, so no child
// inherits a table that is half changed, or a lock held by a thread that the child lacks.
std::recursive_mutex& tables_mutex();

}  // namespace tutti::detail
