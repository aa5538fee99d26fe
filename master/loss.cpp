#include "master/loss.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>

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

}  // namespace

std::string describe_lag(const Seat& seat) {
  return seat.busy() ? "is in " + seat.activity.get() : "has not begun its work";
}

std::string describe_stall(Board& board) {
  constexpr const char* advice = "; ForkOptions::timeout makes this an error";
  const int behind = board.rank_behind();
  const Seat& seat = board[behind];
  if (board.gate() != nullptr && seat.held_up())
    return cat("another host, in ", seat.activity.get(), advice);
  return cat("rank ", board.first_rank() + behind, " (pid ", seat.pid.load(), "), which ",
             describe_lag(seat), behind == 0 ? "" : advice);
}

std::string describe_end(const Seat& seat) {
  const int status = seat.wait_status;
  if (status < 0) return cat("could not be started: fork: ", system_message(-status));
  const std::string doing = seat.busy() ? " in " + seat.activity.get() : " while idle";
  if (!WIFSIGNALED(status)) return cat("exited with status ", WEXITSTATUS(status), doing);
  const int signal = WTERMSIG(status);
  const char* name = sigabbrev_np(signal);
  return cat("was killed by ", name != nullptr ? cat("SIG", name) : cat("signal ", signal), doing,
             signal == SIGKILL ? " (the kernel sends that when memory runs out)" : "");
}

std::string describe_frames(const Seat& seat) {
  constexpr int handler_frames = 2;  // The handler, and the kernel's return stub.
  std::string text;
  for (int i = handler_frames; i < seat.frame_count.load(); ++i) {
    text += cat(text.empty() ? "\nbacktrace:" : "", "\n  #", i - handler_frames, ' ',
                describe_frame(seat.frames[i]));
  }
  return text;
}

}  // namespace tutti::detail
