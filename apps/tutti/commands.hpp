// The subcommands that take flags. Each has a file, <name>_command.cpp, and a line in main.cpp.
#pragma once

#include <cstdlib>

#include "flags.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::app {

Action train_command(Flags& flags);
Action predict_command(Flags& flags);
Action bench_command(Flags& flags);
Action repl_command(Flags& flags);

// --workers and --device, for a command that forks a team.
inline void add_team_flags(Flags& flags, ForkOptions& to) {
  flags.number("--workers", to.workers, 1,
               "On each host. Default: one a GPU, else one a physical core");
  flags.choice(
      "--device", to.device,
      {{"automatic", DeviceKind::automatic}, {"cpu", DeviceKind::cpu}, {"cuda", DeviceKind::cuda}},
      "The kind of device");
}

inline void add_layout_flag(Flags& flags, nn::WeightLayout& to) {
  flags.choice("--init-layout", to,
               {{"auto", nn::WeightLayout::by_shapes},
                {"lasagne", nn::WeightLayout::lasagne},
                {"pytorch", nn::WeightLayout::pytorch}},
               "For weights that have no names");
}

// --trace and --profile, which take the place of TUTTI_TRACE and TUTTI_PROFILE.
inline void add_trace_flags(Flags& flags, ForkOptions& to) {
  if (const char* path = std::getenv("TUTTI_TRACE")) to.trace = path;  // For checks of its name.
  flags.value("--trace", "FILE.json", "Write every rank's timeline here, for Perfetto",
              [&to](const std::string& path) {
                if (path.empty()) fail("the path is empty");
                to.trace = path;
              });
  flags.trigger("--profile", "Print the top ops and the slowest rank on stderr",
                [&to] { to.profile = true; });
}

}  // namespace tutti::app
