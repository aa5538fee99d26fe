// Tells the master that a worker has died, before the kernel has finished with the process.
//
// A parent hears of a death only after the kernel has torn down the child's memory, and with
// page-locked memory and a GPU that can take many seconds. The kernel releases a dead thread's
// robust mutexes before any of that. So each worker holds one for as long as it lives.
#pragma once

#include <pthread.h>

#include <atomic>

namespace tutti::detail {

// It lies in shared memory. Only one thread of the master may use it at a time.
class Lifeline {
 public:
  void reset();  // By the master, before it asks for a new worker.
  void hold();   // By the worker, on the thread that lasts as long as its process.
  // By the master. Once this is true the worker runs no more code, though work that it has queued
  // on a GPU may go on until the process is gone.
  bool is_cut();

 private:
  pthread_mutex_t mutex_{};
  std::atomic<bool> held_ = false;  // Stored once the worker has the mutex.
  bool cut_ = false;
};

}  // namespace tutti::detail
