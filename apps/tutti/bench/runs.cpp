#include "bench/runs.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "text.hpp"

namespace tutti::app::bench {
namespace {

// Captures one of a child's output streams in a temporary file.
class Capture {
 public:
  Capture() {
    if (!file_) fail("cannot make a temporary file: ", std::strerror(errno));
  }
  int descriptor() const { return fileno(file_.get()); }
  std::string contents() const {
    std::string bytes(std::max<off_t>(lseek(descriptor(), 0, SEEK_END), 0), '\0');
    bytes.resize(std::max<ssize_t>(pread(descriptor(), bytes.data(), bytes.size(), 0), 0));
    return bytes;
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
};

struct Printed {
  std::string out, err;
};

// Runs this program with other arguments.
Printed output_of(Words arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> argv{program.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  // The child is no part of a launcher's job, though it inherits the launcher's variables.
  std::string alone = "TUTTI_ALONE=1";
  std::vector<char*> variables{alone.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) variables.push_back(*entry);
  variables.push_back(nullptr);
  const Capture out, err;
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, out.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&streams, err.descriptor(), STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, argv[0], &streams, nullptr, argv.data(), variables.data());
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) fail("cannot run ", program, ": ", std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (std::string printed = out.contents(); status == 0 && !printed.empty())
    return {printed, err.contents()};
  std::string said = err.contents();
  said.erase(said.find_last_not_of('\n') + 1);
  if (WIFSIGNALED(status)) said = strsignal(WTERMSIG(status));
  fail("`tutti ", join_strings(arguments, " "), "` failed: ", said.substr(said.rfind('\n') + 1));
}

Words command_for(const Bench& bench, const Run& run, std::int64_t timed_steps) {
  Words words = run.of.flags();
  words.insert(words.begin(), "train");
  words.insert(words.end(), {"--steps", cat(run.of.warmup + timed_steps), "--workers",
                             cat(run.workers), "--stages", cat(run.stages), "--slices",
                             cat(run.slices), "--device", device_name(bench.team), "--json"});
  return words;
}

// Trains for `steps`, and again for longer if that proves far too short. Sets `steps` to the count
// that would fill the time, for the next round.
Speed train_for_the_time(const Bench& bench, const Run& run, std::int64_t& steps) {
  while (true) {
    const Speed speed = read_speed(output_of(command_for(bench, run, steps)).out);
    const double fitting = bench.settings.seconds * speed.samples_per_s / run.of.batch_size;
    const std::int64_t taken = std::exchange(steps, std::llround(std::clamp(fitting, 2.0, 1e7)));
    if (2 * taken >= steps) return speed;
  }
}

}  // namespace

std::vector<Speed> best_of_rounds(const Bench& bench, const std::vector<Run>& runs) {
  std::vector<Speed> best(runs.size(), {0, INFINITY, 0});
  std::vector<std::int64_t> steps(runs.size(), 2);
  for (int round = 0; round < bench.settings.rounds; ++round) {
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const Speed speed = train_for_the_time(bench, runs[i], steps[i]);
      best[i] = {std::max(best[i].samples_per_s, speed.samples_per_s),
                 std::min(best[i].startup_s, speed.startup_s),
                 std::max(best[i].peak_pss_mb, speed.peak_pss_mb)};
    }
  }
  return best;
}

double balance_percent(const Bench& bench, const Run& run) {
  constexpr std::string_view label = "\nbalance: ";
  Words words = command_for(bench, run, 2);
  words.emplace_back("--profile");
  const std::string profile = output_of(words).err;
  const std::size_t at = profile.rfind(label);
  if (at == std::string::npos) fail("the profile of ", run.of.model, " has no balance");
  return std::stod(profile.substr(at + label.size()));
}

std::string rounds_method(const Settings& settings) {
  return cat("Each row is `tutti train` for about ", settings.seconds, " s after a warm-up",
             settings.rounds > 1 ? cat(", the best of ", settings.rounds, " rounds") : "", ". ");
}

}  // namespace tutti::app::bench
