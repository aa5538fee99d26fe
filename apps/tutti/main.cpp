// The `tutti` command: it picks a subcommand, and turns an error into a message and an exit status.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <iostream>

#include "commands.hpp"
#include "signals.hpp"
#include "tutti/debug.hpp"

namespace {

// Puts /dev/null on any standard stream that is closed. Otherwise the first file to be opened would
// get the stream's number, and all that is printed. It is read-only, so a write still fails.
void fill_closed_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

tutti::app::Action doctor_command(tutti::app::Flags& /*flags*/) {
  return [] { return tutti::doctor(std::cout) ? 0 : 1; };
}

}  // namespace

int main(int argc, char** argv) {
  using namespace tutti::app;
  static constexpr Subcommand commands[] = {
      {"train", "Train a model on every device", train_command},
      {"predict", "Give the classes of new rows, from saved weights", predict_command},
      {"bench", "Measure this machine, and tutti on it", bench_command},
      {"repl", "Open a prompt on a fresh team", repl_command},
      {"doctor", "Check this machine, and test a team on it", doctor_command},
  };
  fill_closed_streams();
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond `ulimit -f` then fails, as on a full disk.
  try {
    const int status = dispatch(commands, argc, argv);
    if (!std::cout.flush() || std::ferror(stdout) != 0) fail("cannot write to standard output");
    return status;
  } catch (const Interrupted& interrupted) {
    end_by(interrupted.signal);
  } catch (const std::exception& error) {
    std::cerr << cat("tutti: ", error.what(), '\n');  // One write, as hosts share a terminal.
    return 1;
  }
}
