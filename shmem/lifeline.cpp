#include "shmem/lifeline.hpp"

#include <cerrno>

namespace tutti::detail {

void Lifeline::reset() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
  held_.store(false);
  cut_ = false;
}

void Lifeline::hold() { held_.store(pthread_mutex_lock(&mutex_) == 0); }

bool Lifeline::is_cut() {
  if (cut_ || !held_.load() || pthread_mutex_trylock(&mutex_) != EOWNERDEAD) return cut_;
  pthread_mutex_unlock(
      &mutex_);  // Or this thread's list of robust mutexes would point into the arena.
  return cut_ = true;
}

}  // namespace tutti::detail
