// A robust mutex that tells the master of a worker's death before the kernel has torn the process
// down.
//
// A parent hears of a death only after the kernel has torn down the child's memory, and with
// page-locked memory and a GPU that can take many seconds. The kernel releases a dead thread's
// robust mutexes before any of that. So each worker holds one for as long as it lives.
//
// Invariants:
// - The worker locks the mutex once, then sets `held_`, and never unlocks.
// - The master tries the lock only after it has seen `held_`. So it never takes the mutex from a
//   live worker: it gets either EBUSY or, after a death, EOWNERDEAD.
// - A worker that dies before it sets `held_` is not seen here. The supervisor reports that death,
//   as it does every other, through RankState::ended.
#pragma once

#include <pthread.h>

#include <atomic>

namespace tutti::detail {

// It lives in the worker's RankState. Only one thread of the master may use it at a time.
class LivenessMutex {
 public:
  void reset();  // The master calls this before it asks for a new worker.
  void hold();   // The worker calls this on the thread that lasts as long as its process.
  // Only the master calls this. Once it returns true the worker runs no more code, though work that
  // it has queued on a GPU may go on until the process is gone.
  bool owner_died();

 private:
  pthread_mutex_t mutex_{};
  std::atomic<bool> held_ = false;  // Stored by hold(), and loaded by owner_died().
  bool died_ = false;  // The master's memory of EOWNERDEAD, which is returned only once.
};

}  // namespace tutti::detail
