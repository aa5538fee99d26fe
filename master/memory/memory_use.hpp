// Bytes of a host's memory, or of its GPUs', by what they hold.
#pragma once

#include <cstddef>
#include <string>

#include "core/message.hpp"

namespace tutti::detail {

struct MemoryUse {
  std::size_t total() const { return variables + optimizer_state + gradients + activations; }
  std::string text() const {
    const auto size = [](std::size_t bytes) { return byte_size(static_cast<double>(bytes)); };
    return cat("variables ", size(variables), ", optimizer state ", size(optimizer_state),
               ", gradients ", size(gradients), ", activations ", size(activations));
  }

  std::size_t variables = 0;
  std::size_t optimizer_state = 0;
  // These two share the workspaces. They are given as they stand when a workspace is fullest.
  std::size_t gradients = 0;    // Those of variables.
  std::size_t activations = 0;  // All other intermediate values.
};

}  // namespace tutti::detail
