// The sections of `tutti bench`. docs/benchmarks.md says what each measures.
#pragma once

#include "bench/machine.hpp"
#include "bench/settings.hpp"
#include "bench/table.hpp"

namespace tutti::app::bench {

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
Table measure_pipeline(const Bench& bench);
Table measure_placement(const Bench& bench);

}  // namespace tutti::app::bench
