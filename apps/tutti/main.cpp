#include <exception>
#include <iostream>

#include "commands.hpp"
#include "signals.hpp"

int main(int argc, char** argv) {
  using namespace tutti::app;
  static constexpr Subcommand commands[] = {
      {"train", "Train a model on every device", train_command},
      {"bench", "Measure this machine, and tutti on it", bench_command},
      {"repl", "Open a prompt on a fresh team", repl_command},
      {"doctor", "Check this machine, and test a team on it", doctor_command},
  };
  try {
    return dispatch(commands, argc, argv);
  } catch (const Interrupted& interrupted) {
    end_by(interrupted.signal);
  } catch (const std::exception& error) {
    std::cerr << text("tutti: ", error.what(), '\n');  // In one piece: hosts share the terminal.
    return 1;
  }
}
