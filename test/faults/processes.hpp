// TraceOptions processes from outside, and timing what they do.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"
#include "test/support/teams.hpp"

#define CHECK_HAS(text, words) \
  CHECK(std::string(text).c_str() == doctest::Contains(std::string(words).c_str()))

namespace tutti::test {

using Clock = std::chrono::steady_clock;

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool sanitized = true;
#else
inline constexpr bool sanitized = false;
#endif

// Marks a test that does not depend on the device, and so need not run again for each.
inline doctest::skip only_on_cpu() { return doctest::skip(device() != DeviceKind::cpu); }

// The number after `key` in /proc/<pid>/<file>, or -1.
std::int64_t proc_number(int pid, const std::string& file, const std::string& key);
char state_of(int pid);  // As ps shows it; 'X' if there is no such process.
bool all_gone(const std::vector<int>& pids);
int parent_of(int pid);
int descriptors_of(int pid);

// The size of a long test, which an environment variable may set.
int count_from(const char* variable, int usual);

// Whether the condition comes true within a time that only a hang would exceed.
bool eventually(const std::function<bool()>& condition);

// `attempt` returns the time that something took. A busy machine may delay any one attempt, so the
// promise counts as kept if one of a few keeps it.
bool takes_under(Clock::duration promised, const std::function<Clock::duration()>& attempt);

// The exception of this type that `action` must throw.
template <class Exception>
Exception thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& exception) {
    return exception;
  }
  throw std::logic_error("nothing was thrown");
}

// A run of master.cpp, in a process group of its own as a shell would start it.
class Master {
 public:
  // `setup` is shell code to run first, such as "ulimit -v 1000;".
  explicit Master(const std::string& scenario, const std::string& setup = "");
  Master(const Master&) = delete;
  ~Master();

  int pid() const { return pid_; }
  std::string output() const;                   // Standard output and error, so far.
  bool prints(const std::string& words) const;  // Waits for them.
  // Waits until the scenario has announced them: the workers by rank, and last the supervisor.
  std::vector<int> processes() const;
  int wait();  // The exit status or, as in a shell, 128 and the signal.
  // Waits, and fails the test unless the scenario succeeded. Returns the output.
  std::string finish();

 private:
  Scratch scratch_;
  int pid_ = 0;
  bool ended_ = false;
};

}  // namespace tutti::test
