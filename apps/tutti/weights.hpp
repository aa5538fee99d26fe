// --init and --save.
#pragma once

#include <filesystem>

#include "options.hpp"

namespace tutti::app {

void load_weights(Team& team, const nn::Module& net, const std::filesystem::path& path,
                  WeightLayout layout);
void save_weights(const Team& team, const nn::Checkpoint& captured,
                  const std::filesystem::path& path);

// Throws Error, with a message that starts with `context`, for a NaN or an infinity.
void require_finite(const std::map<std::string, Array>& weights, const std::string& context);

// Throws Error if saving to `path` would fail, so that no training is spent first.
void require_writable(const std::filesystem::path& path);

}  // namespace tutti::app
