#include "shmem/liveness_mutex.hpp"

#include <cerrno>

namespace tutti::detail {

void LivenessMutex::reset() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
  held_.store(false);
  died_ = false;
}

void LivenessMutex::hold() { held_.store(pthread_mutex_lock(&mutex_) == 0); }

bool LivenessMutex::owner_died() {
  if (died_ || !held_.load() || pthread_mutex_trylock(&mutex_) != EOWNERDEAD) return died_;
  // Without the unlock, this thread's list of robust mutexes would keep pointing into the arena.
  pthread_mutex_unlock(&mutex_);
  return died_ = true;
}

}  // namespace tutti::detail
