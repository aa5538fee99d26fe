#include "hosts/launcher.hpp"

#include <cstdlib>
#include <string_view>

namespace tutti::detail {
namespace {

std::string_view setting(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

}  // namespace

std::optional<Launcher> find_launcher() {
  if (const auto alone = setting("TUTTI_ALONE"); !alone.empty() && alone != "0") return {};
  // Slurm's comes last, since it may only have counted the daemons of an mpirun. Its SLURM_PROCID
  // and SLURM_NTASKS prove nothing: a batch script has them too.
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(variable);
    if (const int processes = text != nullptr ? std::atoi(text) : 0; processes > 0)
      return Launcher{variable, processes};
  }
  if (!setting("PMIX_RANK").empty()) return Launcher{"PMIX_RANK", {}};
  return {};
}

}  // namespace tutti::detail
