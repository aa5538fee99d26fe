// The JSON that `tutti bench` writes and reads.
#pragma once

#include <utility>

#include "bench/table.hpp"

namespace tutti::app::bench {

// Returns one line with the facts, and for each section its method and its rows.
std::string as_json(const std::vector<std::pair<std::string, Cell>>& facts,
                    const std::vector<std::pair<std::string, Table>>& sections);

// The fields that the benchmarks need from the JSON report of `tutti train`.
struct Speed {
  double samples_per_s;
  double startup_s;
  double peak_pss_mb;
};
Speed read_speed(const std::string& report);

}  // namespace tutti::app::bench
