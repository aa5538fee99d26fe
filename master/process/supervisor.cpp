#include "master/process/supervisor.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "compile/registry.hpp"
#include "core/helper.hpp"
#include "core/message.hpp"
#include "core/process.hpp"
#include "hosts/world.hpp"
#include "master/process/fork_safety.hpp"
#include "shmem/arena.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {

std::shared_ptr<Supervisor> Supervisor::current() {
  static auto* const instance = new std::shared_ptr<Supervisor>;
  const std::scoped_lock lock(tables_mutex());
  const bool ours = *instance && (*instance)->owner_ == process_id();
  if (ours && (*instance)->alive()) return *instance;
  if (ours) (*instance)->kill();
  if (World::has_joined()) fail(lost_under_mpi);
  instance->reset(new Supervisor);
  return *instance;
}

Supervisor::Supervisor() : owner_(process_id()) {
  Arena::instance();
  close_registry();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail("cannot start the workers: socketpair: ", system_message(errno));
  }
  socket_ = OwnDescriptor(ends[0]);
  OwnDescriptor far_end(ends[1]);
  if (!socket_ || !far_end) fail("cannot start the workers: too many open files");
  uses_helpers() ? start_as_helper(std::move(far_end)) : start_as_fork(far_end);
}

void Supervisor::start_as_helper(OwnDescriptor far_end) {
  const auto [descriptor, address, size] = Arena::instance().location();
  pid_ = start_helper({supervise_job, cat(owner_), cat(address), cat(size)},
                      {far_end.get(), descriptor});
  far_end = OwnDescriptor();    // So that the helper's end shows as a hangup.
  constexpr int limit_s = 300;  // An interpreter may be slow to load from a network's disk.
  pollfd event{socket_.get(), POLLIN, 0};
  while (poll(&event, 1, 1000 * limit_s) < 0 && errno == EINTR) {
  }
  std::string answer(1024, '\0');
  answer.resize(std::max<ssize_t>(recv(event.fd, answer.data(), answer.size(), MSG_DONTWAIT), 0));
  if (answer == ready) return;
  kill();
  if (event.revents == 0) answer = cat("their supervisor gave no answer in ", limit_s, " s");
  fail("cannot start the workers: ",
       answer.empty() ? "their supervisor ended at once; see what it printed" : answer);
}

void Supervisor::start_as_fork(const OwnDescriptor& far_end) {
  flush_output();  // Or each worker would print it again.
  stop_openmp_threads();
  // The child must not run one of the program's handlers before it has reset them.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pid_ = ::fork();
  const int error = errno;
  if (pid_ == 0) {
    socket_ = OwnDescriptor();
    supervise(Descriptor(far_end.get()), owner_, {::fork, [] {}});
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (pid_ < 0) fail("cannot start the workers: fork: ", system_message(error));
}

void Supervisor::send(const SupervisorRequest& request) const {
  // Errors are ignored. If the supervisor is dead, or too stuck to read, the caller notices that
  // the request has no effect.
  pollfd room{socket_.get(), POLLOUT, 0};
  if (room.fd < 0) return;
  while (poll(&room, 1, 1000) < 0 && errno == EINTR) {
  }
  ::send(room.fd, &request, sizeof request, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool Supervisor::alive() const {
  pollfd hangup{socket_.get(), 0, 0};
  return hangup.fd >= 0 && poll(&hangup, 1, 0) <= 0;
}

void Supervisor::kill() {
  const std::scoped_lock lock(tables_mutex());
  if (pid_ == 0) return;
  // The signal is sent only while it is our child: once reaped, its pid may be another process's.
  if (waitpid(pid_, nullptr, WNOHANG) == 0) ::kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
  pid_ = 0;
  // Its end has sent the workers SIGKILL. One that is running on another core needs a moment.
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

}  // namespace tutti::detail
