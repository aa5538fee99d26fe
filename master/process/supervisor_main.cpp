// The main loop of the supervisor process. It has one thread, and runs none of the program's code.
// It forks and kills workers on request, reports their deaths, and warns of teams that stall.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <map>

#include "core/message.hpp"
#include "core/process.hpp"
#include "master/process/diagnostics.hpp"
#include "master/process/fork_safety.hpp"
#include "master/process/job_signals.hpp"
#include "master/process/supervisor.hpp"
#include "worker/rank.hpp"

namespace tutti::detail {
namespace {

using std::chrono::milliseconds;

// The terminal sends these to the whole job. What they mean is the master's to decide.
constexpr std::array ignored_signals{SIGINT, SIGQUIT, SIGPIPE};

void set_signal_mask(std::initializer_list<int> blocked) {
  sigset_t mask;
  sigemptyset(&mask);
  for (const int signal : blocked) sigaddset(&mask, signal);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
}

void reset_signals(int master) {
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  for (const int signal : ignored_signals) std::signal(signal, SIG_IGN);
  std::signal(SIGTSTP, SIG_IGN);  // It must stay awake to clean up after a suspended job.
  witness_job_signals(master);
  set_signal_mask({SIGCHLD});
}

class SupervisorLoop {
 public:
  SupervisorLoop(Descriptor socket, int master, const binding::WorkerHooks& hooks)
      : socket_(std::move(socket)), master_(master), hooks_(hooks) {
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    child_signals_ = Descriptor(signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC));
    // The socket alone would not do: a child of the master may hold its other end open.
    constexpr long pidfd_open = 434;  // The same on every architecture. Headers before 5.3 lack it.
    master_exit_ = Descriptor(static_cast<int>(syscall(pidfd_open, master, 0)));
  }

  void run() {
    for (auto before = Clock::now(); getppid() == master_;) {
      std::array<pollfd, 3> events{{{socket_.get(), POLLIN, 0},
                                    {child_signals_.get(), POLLIN, 0},
                                    {master_exit_.get(), POLLIN, 0}}};
      const milliseconds limit = longest_sleep();
      poll(events.data(), events.size(), static_cast<int>(limit.count()));
      if (events[2].revents != 0 || (events[0].revents != 0 && !take_request())) break;
      reap();
      const auto now = Clock::now();
      warn_of_stalls(std::min<Clock::duration>(now - std::exchange(before, now), limit));
    }
    for (const auto& [pid, worker] : workers_) kill(pid, SIGKILL);
    for (const auto& [pid, worker] : workers_) waitpid(pid, nullptr, 0);
  }

 private:
  struct Child {
    ControlBlock* control;
    int local_rank;
  };
  struct StallTimer {
    milliseconds warn_after{};
    int workers = 0;
    std::uint64_t progress = 0;
    Clock::duration stalled{};
    bool warned = false;
  };

  // Without a pidfd or a signalfd the loop has to poll. It also wakes to look for stalls.
  milliseconds longest_sleep() const {
    milliseconds limit(master_exit_ && child_signals_ ? 3'600'000 : 200);
    for (const auto& [control, team] : teams_)
      limit = std::min(limit, std::max(team.warn_after / 12, milliseconds(10)));
    return limit;
  }

  // Returns false if the master has closed the socket.
  bool take_request() {
    SupervisorRequest request{};
    const ssize_t got = recv(socket_.get(), &request, sizeof request, 0);
    if (got != sizeof request) return got < 0 && errno == EINTR;
    if (request.kind == SupervisorRequest::Kind::spawn) {
      spawn(request);
    } else {
      for (const auto& [pid, worker] : workers_) {
        if (worker.control == request.control && worker.local_rank == request.local_rank)
          kill(pid, SIGKILL);
      }
    }
    return true;
  }

  void spawn(const SupervisorRequest& request) {
    const int supervisor = getpid();
    const int pid = hooks_.fork();
    if (pid == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (getppid() != supervisor) _exit(1);  // The supervisor died before the prctl.
      prctl(PR_SET_NAME,
            cat("tutti-rank-", request.control->first_rank() + request.local_rank).c_str());
      for (Descriptor* own : {&socket_, &child_signals_, &master_exit_}) *own = Descriptor();
      std::signal(SIGTSTP, SIG_DFL);
      outlive_job_signals();
      set_signal_mask({});
      (*request.control)[request.local_rank].pid.store(getpid());
      serve(*request.control, request.local_rank);
      hooks_.finish();
      _exit(0);
    }
    if (pid < 0) return announce_end({request.control, request.local_rank}, -errno);
    workers_[pid] = {request.control, request.local_rank};
    StallTimer& team = teams_[request.control];
    team.warn_after = request.warn_after;
    ++team.workers;
  }

  void reap() {
    for (signalfd_siginfo info{}; read(child_signals_.get(), &info, sizeof info) > 0;) {
    }
    int status = 0;
    for (int pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto worker = workers_.extract(pid);
      if (!worker) continue;
      if (--teams_[worker.mapped().control].workers == 0) teams_.erase(worker.mapped().control);
      announce_end(worker.mapped(), status);
    }
  }

  static void announce_end(Child worker, int status) {
    RankState& rank_state = (*worker.control)[worker.local_rank];
    rank_state.wait_status = status;
    worker.control->report_loss(worker.local_rank);
    // This must be the last access: the master may free the control block once it sees the store,
    // in WorkerProcesses::await_teardowns. It also publishes `wait_status` to `describe_end`.
    rank_state.ended.store(true);
  }

  void warn_of_stalls(Clock::duration elapsed) {
    for (auto& [control, team] : teams_) {
      const std::uint64_t progress = control->progress();
      if (std::exchange(team.progress, progress) != progress || !control->any_rank_blocked()) {
        team.stalled = {};
        team.warned = false;
      } else if (!team.warned && std::toupper(process_state(master_)) != 'T') {
        team.stalled += elapsed;
        if (team.stalled < team.warn_after) continue;
        const std::string line = cat("tutti: warning: the team has waited ",
                                     std::chrono::duration<double>(team.warn_after).count(),
                                     " s for ", describe_stall(*control), '\n');
        team.warned = write(STDERR_FILENO, line.data(), line.size()) != 0;
      }
    }
  }

  Descriptor socket_;
  int master_;
  const binding::WorkerHooks& hooks_;
  Descriptor child_signals_;
  Descriptor master_exit_;
  std::map<int, Child> workers_;  // By pid.
  std::map<ControlBlock*, StallTimer> teams_;
};

}  // namespace

void supervise(Descriptor socket, int master, const binding::WorkerHooks& hooks) {
  try {
    prctl(PR_SET_NAME, "tutti-supervise");
    reset_signals(master);
    prctl(PR_SET_PDEATHSIG, SIGCONT);  // Even if it was stopped, it must clean up after the master.
    detach_descriptors(socket.get());
    SupervisorLoop(std::move(socket), master, hooks).run();
  } catch (...) {  // It must not unwind into its copy of the program.
    _exit(1);
  }
  _exit(0);
}

}  // namespace tutti::detail
