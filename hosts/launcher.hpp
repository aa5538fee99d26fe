// Finds out from the environment whether mpirun or srun started this process, without starting MPI.
// World::join uses this to decide whether the job has several hosts.
#pragma once

#include <optional>

namespace tutti::detail {

struct Launcher {
  const char* variable;          // The environment variable that revealed it.
  std::optional<int> processes;  // How many it started, if it says.
  int least_processes = 1;       // A lower bound on that, from its other variables.
  bool serves_mpi = true;        // If false, MPI_Init would abort, or see only one process.
};

// Returns nothing if there is no launcher, or if TUTTI_ALONE is set, which makes each process a
// team of its own.
std::optional<Launcher> find_launcher();

}  // namespace tutti::detail
