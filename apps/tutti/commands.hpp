// The subcommands. Each has a file of its own, <name>_command.cpp, and a line in main.cpp.
#pragma once

#include "flags.hpp"
#include "tutti/team.hpp"

namespace tutti::app {

Action train_command(Flags& flags);

// --workers and --device, for a command that forks a team.
inline void add_team_flags(Flags& flags, ForkOptions& to) {
  flags.number("--workers", to.workers, 1, "Default: one a GPU, else one a core");
  flags.choice(
      "--device", to.device,
      {{"automatic", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
      "The kind of device");
}

}  // namespace tutti::app
