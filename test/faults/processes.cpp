#include "test/faults/processes.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iterator>
#include <thread>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

std::string proc_path(int pid, const std::string& file) {
  return "/proc/" + std::to_string(pid) + "/" + file;
}

template <class T>
T proc_field(int pid, const std::string& file, const std::string& key, T missing) {
  std::ifstream in(proc_path(pid, file));
  for (std::string word; in >> word;) {
    if (T value{}; word == key && in >> value) return value;
  }
  return missing;
}

}  // namespace

std::int64_t proc_number(int pid, const std::string& file, const std::string& key) {
  return proc_field<std::int64_t>(pid, file, key, -1);
}

char state_of(int pid) { return proc_field(pid, "status", "State:", 'X'); }

// A zombie holds nothing, and reaping an orphan is up to the system's first process.
bool all_gone(const std::vector<int>& pids) {
  return std::ranges::all_of(pids, [](int pid) {
    const char state = state_of(pid);
    return state == 'X' || state == 'Z';
  });
}

int parent_of(int pid) {
  const int parent = proc_field(pid, "status", "PPid:", 0);
  REQUIRE(parent > 1);  // Tests send it signals.
  return parent;
}

int descriptors_of(int pid) {
  return static_cast<int>(
      std::distance(std::filesystem::directory_iterator(proc_path(pid, "fd")), {}));
}

int count_from(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : usual;
}

bool eventually(const std::function<bool()>& condition) {
  for (const auto deadline = Clock::now() + 60s; !condition(); std::this_thread::sleep_for(2ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

bool takes_under(Clock::duration promised, const std::function<Clock::duration()>& attempt) {
  for (int attempts = 0; attempts < 4; ++attempts) {
    if (attempt() < promised) return true;
  }
  return false;
}

Master::Master(const std::string& scenario, const std::string& setup) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (scratch_ / "output").c_str(),
                                   O_WRONLY | O_CREAT | O_APPEND, 0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
  const std::string script = "ulimit -c 0; " + setup + " exec \"$0\" \"$1\"";
  const auto program =
      std::filesystem::canonical("/proc/self/exe").replace_filename("faults_master");
  const std::array<const char*, 6> words{
      "sh", "-c", script.c_str(), program.c_str(), scenario.c_str(), nullptr};
  const int error =
      posix_spawnp(&pid_, "sh", &files, &attributes, const_cast<char**>(words.data()), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  REQUIRE(error == 0);
}

Master::~Master() {
  if (ended_) return;
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string Master::output() const { return contents_of(scratch_ / "output"); }

bool Master::prints(const std::string& words) const {
  const auto printed = [&] { return output().find(words) != std::string::npos; };
  return eventually([&] { return printed() || all_gone({pid_}); }) && printed();
}

std::vector<int> Master::processes() const {
  const std::string key = "processes:";
  REQUIRE_MESSAGE(prints(key), output());
  std::istringstream numbers(output().substr(output().find(key) + key.size()));
  return {std::istream_iterator<int>(numbers), {}};
}

int Master::wait() {
  int status = 0;
  ended_ = eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; });
  REQUIRE_MESSAGE(ended_, output());
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

std::string Master::finish() {
  const int status = wait();
  CHECK_MESSAGE(status == 0, output());
  return output();
}

}  // namespace tutti::test
