// The subcommands. Each has a file of its own, <name>_command.cpp, and a line in main.cpp.
#pragma once

#include <cstdlib>

#include "flags.hpp"
#include "tutti/team.hpp"

namespace tutti::app {

Action train_command(Flags& flags);
Action bench_command(Flags& flags);
Action repl_command(Flags& flags);
Action doctor_command(Flags& flags);

// --workers and --device, for a command that forks a team.
inline void add_team_flags(Flags& flags, ForkOptions& to) {
  flags.number("--workers", to.workers, 1, "On each host. Default: one a GPU, else one a core");
  flags.choice(
      "--device", to.device,
      {{"automatic", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
      "The kind of device");
}

// --trace and --profile, which stand for the library's environment variables.
inline void add_trace_flags(Flags& flags) {
  flags.value("--trace", "FILE.json", "Write every rank's timeline here, for Perfetto",
              [](const std::string& path) {
                if (path.empty()) fail("the path is empty");
                setenv("TUTTI_TRACE", path.c_str(), 1);
              });
  flags.trigger("--profile", "Print the top ops and the slowest rank on stderr",
                [] { setenv("TUTTI_PROFILE", "1", 1); });
}

}  // namespace tutti::app
