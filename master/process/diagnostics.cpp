#include "master/process/diagnostics.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <thread>

#include "core/helper.hpp"
#include "core/message.hpp"

namespace tutti::detail {
namespace {

std::string describe_frame(const void* address) {
  Dl_info found{};
  if (dladdr(address, &found) == 0) return cat(address);
  const auto offset = static_cast<const char*>(address) - static_cast<const char*>(found.dli_fbase);
  std::string text = cat(found.dli_fname, "+0x", std::hex, offset);  // As addr2line takes it.
  if (found.dli_sname == nullptr) return text;
  const std::unique_ptr<char, decltype(&std::free)> name(
      abi::__cxa_demangle(found.dli_sname, nullptr, nullptr, nullptr), std::free);
  return cat(text, ' ', name ? name.get() : found.dli_sname);
}

// glibc has sigabbrev_np only from 2.32 on.
std::string signal_name(int signal) {
#define TUTTI_SIGNAL(name) std::pair(name, #name)
  for (const auto& [number, name] :
       {TUTTI_SIGNAL(SIGABRT), TUTTI_SIGNAL(SIGALRM), TUTTI_SIGNAL(SIGBUS), TUTTI_SIGNAL(SIGFPE),
        TUTTI_SIGNAL(SIGHUP), TUTTI_SIGNAL(SIGILL), TUTTI_SIGNAL(SIGKILL), TUTTI_SIGNAL(SIGSEGV),
        TUTTI_SIGNAL(SIGSYS), TUTTI_SIGNAL(SIGTERM), TUTTI_SIGNAL(SIGTRAP), TUTTI_SIGNAL(SIGUSR1),
        TUTTI_SIGNAL(SIGUSR2), TUTTI_SIGNAL(SIGXCPU), TUTTI_SIGNAL(SIGXFSZ)}) {
    if (number == signal) return name;
  }
#undef TUTTI_SIGNAL
  return cat("signal ", signal);
}

// What waitpid will say of a process that the kernel is tearing down. See proc_pid_stat(5).
std::optional<int> status_of_dying(int pid) {
  constexpr std::size_t first_field = 3, flags_field = 9, status_field = 52;
  constexpr unsigned long exiting_flag = 4;
  std::string line;
  std::getline(std::ifstream(cat("/proc/", pid, "/stat")), line);
  std::istringstream rest(line.substr(line.rfind(')') + 1));  // The name, field 2, may be anything.
  const std::vector<std::string> fields{std::istream_iterator<std::string>(rest), {}};
  if (fields.size() <= status_field - first_field) return std::nullopt;
  if ((std::stoul(fields[flags_field - first_field]) & exiting_flag) == 0) return std::nullopt;
  return std::stoi(fields[status_field - first_field]);
}

}  // namespace

std::string describe_lag(const RankState& rank_state) {
  return rank_state.busy() ? "is in " + rank_state.activity.get() : "has not begun its work";
}

std::string describe_stall(ControlBlock& control) {
  constexpr const char* advice = "; ForkOptions::timeout makes this an error";
  const int behind = control.find_straggler();
  const RankState& rank_state = control[behind];
  if (control.proxy_queues() != nullptr && rank_state.blocked())
    return cat("another host, in ", rank_state.activity.get(), advice);
  return cat("rank ", control.first_rank() + behind, " (pid ", rank_state.pid.load(), "), which ",
             describe_lag(rank_state), behind == 0 ? "" : advice);
}

std::string describe_end(const RankState& rank_state) {
  // The kernel's record goes when the supervisor reaps the process, so it is read first.
  std::optional<int> found = status_of_dying(rank_state.pid.load());
  // If the record has only just gone, the supervisor is about to report the status.
  for (int naps = 0; !found && naps < 100 && !rank_state.ended.load(); ++naps)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (rank_state.ended.load()) found = rank_state.wait_status;
  const std::string doing = rank_state.busy() ? " in " + rank_state.activity.get() : " while idle";
  if (!found) return "died" + doing;
  const int status = *found;
  if (status < 0) return cat("could not be started: fork: ", system_message(-status));
  if (!WIFSIGNALED(status)) return cat("exited with status ", WEXITSTATUS(status), doing);
  const int signal = WTERMSIG(status);
  return cat("was killed by ", signal_name(signal), doing,
             signal == SIGKILL ? " (the kernel sends that when memory runs out)" : "");
}

std::string describe_frames(const RankState& rank_state) {
  constexpr int handler_frames = 2;  // The handler, and the kernel's return stub.
  std::string text;
  if (uses_helpers()) return text;  // The worker's libraries lie at other addresses than ours.
  for (int i = handler_frames; i < rank_state.frame_count.load(); ++i) {
    text += cat(text.empty() ? "\nbacktrace:" : "", "\n  #", i - handler_frames, ' ',
                describe_frame(rank_state.frames[i]));
  }
  return text;
}

}  // namespace tutti::detail
