// What a run of `tutti train` prints at its end. docs/training.md defines the fields.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace tutti::app {

struct Report {
  std::string model;
  int workers = 0;
  int batch_size = 0;
  std::vector<double> losses{};           // Before each step's update; NaN if it was skipped.
  std::optional<double> samples_per_s{};  // Set only if a step came after the warm-up.
  double startup_s = 0;
  double peak_pss_mb = 0;
  int hosts = 1;
  double host_bytes_per_step = 0;  // The most that any host sent to the others.
  std::optional<double> accuracy{};
  std::map<std::int64_t, double> accuracy_by_k{};        // The accuracy with k experts a row.
  std::vector<std::int64_t> expert_load{};               // The test rows that each expert took.
  std::vector<std::pair<std::string, double>> timing{};  // The seconds in each part of the run.
  // These are not printed.
  bool failed = false;  // A line of a --repl script failed, or an output could not be written.
  // The number of steps taken, if `quit` or a failed save ended the run early.
  std::optional<std::int64_t> stopped_after{};
};

std::string as_json(const Report& report);  // The JSON is one line.
std::string as_table(const Report& report);

}  // namespace tutti::app
