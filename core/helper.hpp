// A helper is a fresh process that does a job which a fork of the program would otherwise do: to
// supervise the workers, or to count the GPUs. It inherits no threads, locks or CUDA state. Helpers
// are used only after binding::start_helpers_by, and their main function is binding::run_helper.
#pragma once

#include <string>
#include <vector>

namespace tutti::detail {

inline constexpr const char* supervise_job = "supervise";
inline constexpr const char* count_gpus_job = "count-gpus";
// A helper finds the descriptors that it was given under this number and the next ones.
inline constexpr int first_helper_descriptor = 3;

bool uses_helpers();

// Starts a helper with all signals blocked, and returns its process id. The first argument names
// its job. Throws Error if the command cannot be run.
int start_helper(const std::vector<std::string>& arguments, const std::vector<int>& descriptors);

}  // namespace tutti::detail
