// Programs that need a process to themselves. The argument names one, and it checks itself.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <source_location>
#include <sstream>

#include "test/faults/job.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

void expect(bool holds, std::source_location where = std::source_location::current()) {
  if (holds) return;
  std::cerr << "failed at line " << where.line() << '\n';
  _exit(1);
}

template <class Exception>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  return "";
}

// Starts a job, and tells the test of its processes.
Job announced(std::optional<std::chrono::milliseconds> timeout = {}) {
  Job job(3, timeout);
  expect(job.call() == 3);
  std::ostringstream line;
  line << "processes:";
  for (const int pid : job.team.pids()) line << ' ' << pid;
  std::ifstream status("/proc/" + std::to_string(job.team.pids()[1]) + "/status");
  for (std::string word; status >> word && word != "PPid:";) {
  }
  int supervisor = 0;
  status >> supervisor;
  line << ' ' << supervisor << " .\n";
  std::cout << line.str() << std::flush;
  return job;
}

void survives_a_crash(Job& job) {
  const int calls = job.calls();
  expect(message_of<WorkerLost>([&] { job.call(Fault::crashes, 1); }).find("SIGSEGV") !=
         std::string::npos);
  job.team.restart();
  expect(job.call() == job.team.size() && job.calls() == calls + 1);
}

void loses_its_supervisor(bool busy) {
  Job job = announced();
  // A dead process has no command line.
  while (!busy &&
         std::ifstream("/proc/" + std::to_string(job.team.pids()[1]) + "/cmdline").get() != EOF)
    dawdle(20ms);
  std::cout << message_of<WorkerLost>([&] { job.call(Fault::hangs, 2); }) << '\n' << std::flush;
  // A new supervisor is a copy of a master that has started CUDA, and so can have no GPU.
  if (device() == DeviceKind::cuda) return;
  job.team.restart();
  expect(job.calls() == 1);
  survives_a_crash(job);
}

// Ctrl-C or SIGTERM reaches the workers too, and ends the loop.
void dawdles_until_told() {
  static volatile std::sig_atomic_t told = 0;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { told = 1; });
  Job job = announced(device() == DeviceKind::cuda ? 4s : 2s);
  while (told == 0) expect(job.call(Fault::dawdles, 2) == 3);
  expect(job.call() == 3);
}

void prints() {
  std::ios::sync_with_stdio(false);
  static std::ofstream file("/dev/stdout", std::ios::app);
  file << "from a file stream\n";
  std::printf("from printf\n");
  std::cout << "from cout\n";
  std::atexit([] { std::puts("from an exit handler"); });
  Job job;
  on_every_rank(job.team,
                [](Worker& worker) { std::cout << "from rank " << worker.rank() << '\n'; });
  expect(!message_of<WorkerLost>([&] { job.call(Fault::exits, 1); }).empty());
  job.team.restart();
}

void forks_from_a_thread() {
  std::optional<Job> job;
  std::thread([&] { job.emplace(); }).join();
  dawdle(100ms);
  expect(job->call() == 3);
  survives_a_crash(*job);
}

void with_sigchld(void (*handler)(int)) {
  std::signal(SIGCHLD, handler);
  Job job;
  on_every_rank(job.team, [](Worker& worker) {
    // The status is lost to a process that ignores SIGCHLD, with or without a team.
    expect(std::system("exit 4") == 4 << 8 || worker.rank() == 0);
  });
  survives_a_crash(job);
  std::signal(SIGCHLD, SIG_DFL);
  expect(std::system("exit 5") == 5 << 8);
}

void has_a_posix_child() {
  std::optional<Job> job(std::in_place);
  job->call();
  const Shared total = job->total;
  const int child = ::fork();
  if (child == 0) {
    expect(message_of<Error>([&] { job->call(); }).find("parent") != std::string::npos);
    job.reset();
    // A child's team may get the address of its parent's. A GPU cannot be used here.
    for (int workers = 1; workers <= 4; ++workers) {
      Team own = tutti::fork({.workers = workers, .device = DeviceKind::cpu});
      expect(own.get(total).item<int>() == 0);
      own.function({.updates = {{total, total + 7}}})();
      expect(own.reduce(total, Reduce::sum).item<int>() == 7 * workers);
    }
    _exit(0);
  }
  int status = -1;
  expect(waitpid(child, &status, 0) == child && status == 0);
  expect(job->call() == 3 && job->calls() == 2);
}

// The child inherits the master's end of the socket to the supervisor.
void leaves_a_child() {
  const Job job = announced();
  const int worker = job.team.pids()[1];
  if (::fork() == 0) {
    while (kill(worker, 0) == 0) dawdle(20ms);
  }
  _exit(0);
}

// `cat` ends only once no process holds the pipe open.
void has_a_pipe() {
  std::FILE* pipe = popen("cat", "w");
  const Job job;
  expect(pclose(pipe) == 0 && job.call() == 3);
}

// What is written to a closed stream must not land in a descriptor of the library's.
void has_no_standard_streams() {
  if (device() == DeviceKind::cuda) return;  // The driver's own descriptors would take them.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
  Job job;
  job.call();
  const std::string noise(1 << 14, '\xff');
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    expect(write(stream, noise.data(), noise.size()) < 0);
  }
  survives_a_crash(job);
}

// Closes all descriptors, as a daemon does. Its own files then get the numbers that tutti's had.
void closes_all_descriptors() {
  if (device() == DeviceKind::cuda) return;  // The driver's descriptors would be closed too.
  const std::string trace =
      std::filesystem::temp_directory_path() / ("tutti-trace-" + std::to_string(getpid()));
  setenv("TUTTI_TRACE", trace.c_str(), 1);
  Job job;
  job.call();
  unlink(trace.c_str());
  for (int fd = STDERR_FILENO + 1; fd < 256; ++fd) close(fd);
  const std::string own(1 << 22, 'x');
  std::vector<std::FILE*> files(8);
  for (std::FILE*& file : files)
    expect(write(fileno(file = std::tmpfile()), own.data(), own.size()) > 0);
  job.team.data<float>({1 << 24});
  expect(message_of<WorkerLost>([&] {
           while (true) job.call();
         }).find("closed tutti's descriptors") != std::string::npos);
  job.team.restart();
  expect(job.call() > 0);
  for (std::FILE* file : files) {
    std::string found(own.size() + 1, ' ');
    found.resize(pread(fileno(file), found.data(), found.size(), 0));
    expect(found == own);
  }
}

void has_a_lock() {
  std::FILE* file = std::tmpfile();
  const int again = open(("/proc/self/fd/" + std::to_string(fileno(file))).c_str(), O_RDWR);
  expect(flock(fileno(file), LOCK_EX) == 0);
  const Job job;
  std::fclose(file);
  expect(flock(again, LOCK_EX | LOCK_NB) == 0);
}

// The handlers come after the fork, and the signals go to the job, and then to one worker.
void handles_signals() {
  Job job;
  expect(getpgrp() == getpid());
  std::signal(SIGHUP, SIG_IGN);
  for (const int signal : {SIGUSR1, SIGUSR2, SIGXCPU, SIGRTMIN}) std::signal(signal, [](int) {});
  for (const int signal : {SIGUSR1, SIGXCPU, SIGRTMIN}) kill(0, signal);
  for (const int signal : {SIGUSR2, SIGHUP}) kill(job.team.pids()[1], signal);
  dawdle(500ms);
  expect(job.call() == 3);
}

void uses_openmp() {
  static const auto threads = [] {
    int count = 0;
#pragma omp parallel reduction(+ : count) num_threads(2)
    ++count;
    return std::to_string(count);
  };
  const Task counts = task("counts", [](Worker&, std::string_view) { return threads(); });
  const std::string before = threads();
  expect(tutti::fork({.workers = 2, .timeout = 20s}).run(counts, "") ==
         std::vector{before, before});
}

void has_little_address_space() {
  Job job;
  expect(job.team.data<float>({10'000'000}).values<float>().back() == 0);
  expect(message_of<Error>([&] {
           job.team.data<std::uint8_t>({600'000'000});
         }).find("out of memory") != std::string::npos);
  survives_a_crash(job);
}

const std::map<std::string, void (*)()> scenarios{
    {"returns", [] { announced(); }},
    {"exits", [] { announced(), std::exit(3); }},
    {"exits in a kernel",
     [] {
       static const Job job = announced();
       job.call(Fault::exits, 0);
     }},
    {"throws", [] { announced().call(Fault::throws, 1); }},
    {"idles", [] { announced(), dawdle(10min); }},
    {"worker hangs", [] { announced().call(Fault::hangs, 2); }},
    {"master hangs", [] { announced().call(Fault::hangs, 0); }},
    {"supervisor dies idle", [] { loses_its_supervisor(false); }},
    {"supervisor dies busy", [] { loses_its_supervisor(true); }},
    {"dawdles until told", dawdles_until_told},
    {"prints", prints},
    {"forks from a thread", forks_from_a_thread},
    {"ignores SIGCHLD", [] { with_sigchld(SIG_IGN); }},
    {"reaps every child",
     [] {
       with_sigchld([](int) {
         while (waitpid(-1, nullptr, WNOHANG) > 0) {
         }
       });
     }},
    {"has a POSIX child", has_a_posix_child},
    {"leaves a child", leaves_a_child},
    {"has a pipe", has_a_pipe},
    {"has a lock", has_a_lock},
    {"closes all descriptors", closes_all_descriptors},
    {"handles signals", handles_signals},
    {"uses OpenMP", uses_openmp},
    {"has no standard streams", has_no_standard_streams},
    {"has little address space", has_little_address_space}};

}  // namespace

int main(int argc, char** argv) { scenarios.at(argc == 2 ? argv[1] : "")(); }
