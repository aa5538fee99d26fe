// The optimisations for GPUs that TUTTI_DISABLE can switch off by name, to find one that is at
// fault or to measure what it gains. Each has a plain route, which gives the same answer but for
// rounding.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tutti::detail {

enum class FastPath : std::uint8_t {
  attention,
  convolution,
  depthwise,
  graphs,
  multi_tensor,
  one_exchange,
  overlap,
  padding,
  wide_loads,
  blocked_logits,
  bias,
  packed_attention,
  fusion,
  next_batch
};
inline constexpr auto fast_path_names = std::to_array<std::string_view>(
    {"attention", "convolution", "depthwise", "graphs", "multi-tensor", "one-exchange", "overlap",
     "padding", "wide-loads", "blocked-logits", "bias", "packed-attention", "fusion",
     "next-batch"});

// Throws Error if TUTTI_DISABLE has a word that is no such name.
bool is_enabled(FastPath path);

}  // namespace tutti::detail
