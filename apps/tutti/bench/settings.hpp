// What `tutti bench` was asked to measure.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tutti/team.hpp"

namespace tutti::app::bench {

struct Settings {
  ForkOptions team;
  std::vector<std::string> sections;  // If empty, all sections run.
  std::vector<std::string> models;    // If empty, each section has its own.
  double seconds = 0.5;               // The time for one measurement.
  int rounds = 2;                     // How often each training run is repeated.
  int largest_mib = 64;               // The largest size of a collective.
  std::optional<int> batch_size;      // If set, it replaces each case's own.
  std::string dataset;                // So does this, for the models that take images.
  std::optional<std::filesystem::path> data_dir;
  bool json = false;
  bool list = false;
};

}  // namespace tutti::app::bench
