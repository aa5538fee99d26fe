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
  std::vector<std::string> sections;  // empty: all
  std::vector<std::string> models;    // empty: each section's own
  double seconds = 0.5;               // for one measurement
  int rounds = 2;                     // of training runs
  int largest_mib = 64;               // of a collective
  std::optional<int> batch_size;      // in place of each case's own
  std::string dataset;                // the same, for the models that take images
  std::optional<std::filesystem::path> data_dir;
  bool json = false;
  bool list = false;
};

}  // namespace tutti::app::bench
