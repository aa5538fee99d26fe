// The sections of `tutti bench`. docs/benchmarks.md says what each measures.
#pragma once

#include <filesystem>
#include <optional>

#include "bench/machine.hpp"
#include "bench/table.hpp"

namespace tutti::app::bench {

// What `tutti bench` was asked to measure.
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

struct Bench {
  const Settings& settings;
  Machine& machine;
  Team& team;  // Idle while a section runs other teams.
};

inline const char* device_name(const Team& team) {
  return team.device() == DeviceKind::cuda ? "cuda" : "cpu";
}

Table measure_calls(const Bench& bench);
Table measure_collectives(const Bench& bench);
Table measure_training(const Bench& bench);
Table measure_scaling(const Bench& bench);
Table measure_many_cores(const Bench& bench);
Table measure_few_rows(const Bench& bench);
Table measure_master(const Bench& bench);
Table measure_pipeline(const Bench& bench);
Table measure_placement(const Bench& bench);

}  // namespace tutti::app::bench
