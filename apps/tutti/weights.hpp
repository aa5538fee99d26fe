// --init and --save.
#pragma once

#include <filesystem>

#include "tutti/nn.hpp"

namespace tutti::app {

void load_weights(Team& team, const nn::Module& net, const std::filesystem::path& path);
void save_weights(Team& team, const nn::Module& net, const std::filesystem::path& path);

// Throws Error if saving to `path` would fail, so that no training is spent first.
void require_writable(const std::filesystem::path& path);

}  // namespace tutti::app
