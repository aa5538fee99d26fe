// Reports the slower routes that tutti takes when the usual one on a GPU is not available. None is
// taken silently: each kind prints one warning, or throws if the user has set TUTTI_STRICT=1.
#pragma once

#include <cstdint>
#include <string>

namespace tutti::detail {

enum class Fallback : std::uint8_t {
  cpu,                 // instead of the machine's GPUs
  staged_collectives,  // instead of NCCL
  plain_convolution,   // instead of cuDNN
  pageable_memory,     // instead of page-locked memory
  single_launches,     // instead of a CUDA graph
  no_kernel_cache,
  separate_bias,  // instead of cuBLASLt's epilogue
};

// Call this before taking a slower route. `cause` says why the usual one failed, and how to mend
// that. It throws Error in strict mode, and otherwise warns, unless a rank on this host already
// has.
void report_fallback(Fallback kind, const std::string& cause);

// Call this before forking workers, so that they share the record of warnings with their master.
// Throws Error if TUTTI_STRICT has a value other than 0 or 1, or if TUTTI_DISABLE is
// misspelt.
void prepare_fallback_reports();

}  // namespace tutti::detail
