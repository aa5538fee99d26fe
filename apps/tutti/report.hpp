// What a run of `tutti train` prints at its end.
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
  std::vector<double> losses{};           // one a step, before its update; NaN if skipped
  std::optional<double> samples_per_s{};  // none unless a step came after the warm-up
  double startup_s = 0;
  double peak_pss_mb = 0;
  int hosts = 1;
  double host_bytes_per_step = 0;  // the most that any host sent to the others
  std::optional<double> accuracy{};
  std::map<std::int64_t, double> accuracy_by_k{};        // with each row sent to k experts
  std::vector<std::int64_t> expert_load{};               // test rows
  std::vector<std::pair<std::string, double>> timing{};  // seconds, by part of the run
  // These are not printed.
  bool failed = false;  // a line of a script for --repl did, or an output could not be written
  std::optional<std::int64_t> stopped_after{};  // steps, by `quit` or a failed checkpoint
};

std::string as_json(const Report& report);  // one line
std::string as_table(const Report& report);

}  // namespace tutti::app
