#include "hosts/launcher.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace tutti::detail {
namespace {

bool is_set(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr && *text != '\0';
}

int number_in(const char* variable) {  // Returns 0 if it is not set.
  return is_set(variable) ? std::atoi(std::getenv(variable)) : 0;
}

}  // namespace

std::optional<Launcher> find_launcher() {
  if (is_set("TUTTI_ALONE") && std::getenv("TUTTI_ALONE") != std::string_view("0")) return {};
  // Slurm's variables come last, because under an mpirun they may count only mpirun's daemons.
  if (const int size = number_in("OMPI_COMM_WORLD_SIZE"); size > 0)
    return Launcher{"OMPI_COMM_WORLD_SIZE", size};
  // A batch job that is submitted from inside a step inherits the step's variables, but gets its
  // own SLURM_NTASKS. Hydra, the mpiexec of MPICH and Intel MPI, sets its variables afresh.
  const int tasks = number_in("SLURM_STEP_NUM_TASKS");
  const int hydra_ranks = number_in("MPI_LOCALNRANKS");
  const bool inherited = is_set("SLURM_NTASKS") && number_in("SLURM_NTASKS") < tasks;
  if (inherited && hydra_ranks == 0) return {};
  if (const int size = number_in("PMI_SIZE"); size > 0) return Launcher{"PMI_SIZE", size};
  if (is_set("PMI_ID"))
    return Launcher{"PMI_ID", {}, std::max(hydra_ranks, number_in("PMI_ID") + 1)};
  if (tasks > 0) {  // srun sets this whether or not it serves MPI.
    const bool serves_mpi = is_set("PMIX_RANK") || is_set("I_MPI_PMI_LIBRARY");
    return Launcher{"SLURM_STEP_NUM_TASKS", tasks, tasks, serves_mpi};
  }
  if (is_set("PMIX_RANK")) return Launcher{"PMIX_RANK", {}, number_in("PMIX_RANK") + 1};
  return {};
}

}  // namespace tutti::detail
