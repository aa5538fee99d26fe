// Telling that mpirun or srun started this process, without starting MPI.
#pragma once

#include <optional>

namespace tutti::detail {

struct Launcher {
  const char* variable;          // Of the environment, which gave it away.
  std::optional<int> processes;  // That it started, if it says.
  int least_processes = 1;       // What its other variables imply.
  bool serves_mpi = true;        // Else MPI_Init would abort, or see one process.
};

// Nothing also if TUTTI_ALONE is set, which makes each process a team of its own.
std::optional<Launcher> find_launcher();

}  // namespace tutti::detail
