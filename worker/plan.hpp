// A Schedule, bound to one rank's device and to one set of extents.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "compile/schedule/schedule.hpp"
#include "device/device.hpp"
#include "shmem/control_block.hpp"
#include "worker/command.hpp"
#include "worker/recordings.hpp"
#include "worker/router.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {

// What a step needs in order to run, beyond addresses.
struct BoundStep {
  // Of a compute step; of a fold, to take in a micro-batch after the first; of a load, to pick rows
  // on a GPU.
  std::unique_ptr<Launch> launch;
  // Of a fold, for a worker without rows; of an op::Retrieve, for rows that went nowhere.
  std::unique_ptr<Launch> identity;
  std::unique_ptr<BoundKernel> kernel;
  std::size_t bytes = 0;       // Of the value that it moves.
  std::size_t unit_bytes = 0;  // Of one row of that value, or of all of it if it has no rows.
  std::vector<std::size_t> messages;  // Of a transfer: the bytes for each peer.

  bool has_run = false;   // Of a compute step on a GPU. Only then can it be recorded.
  Recordings recordings;  // Of the first in a run of compute steps.
};

struct Plan {
  WorkspaceLayout layout;
  // For the larger micro-batches, and for those with one row less; the latter only for steps per
  // micro-batch.
  std::array<std::vector<BoundStep>, 2> steps;
  std::vector<std::int64_t> counts;  // By slot, for those that are exchanged: elements, or bytes
                                     // for each row or micro-batch if they are gathered.
  std::vector<std::size_t> part_offsets;  // By slot: where in its buffer an op::Shard lies.
  // The steps at places, by step and by padded rows. Each is bound when that size first comes up.
  std::map<std::pair<int, std::int64_t>, BoundStep> at_places;
  std::map<std::pair<Symbol, std::int64_t>, Tally> tallies;  // By route and micro-batch.
  std::uint64_t last_used = 0;
};

// The steps of a pass that have one time.
struct Stretch {
  int begin, end, time;
};

// A schedule as one rank holds it, with its plans.
class LoadedSchedule {
 public:
  LoadedSchedule(Bytes bytes, Device& device);

  // Made on first use. A repeated call allocates nothing.
  Plan& plan_for(const command::Call& call);
  BoundStep& bound_for(Plan& plan, int step, std::int64_t rows_at_place,
                       const command::Call& call) const;

  Schedule schedule;
  std::vector<Activity::Text> activities;  // By step.
  std::vector<int> run_ends;  // By step: where a run of compute steps that it starts ends.
  std::vector<std::vector<Stretch>> stretches;  // By section.
  std::vector<int> rotating;                    // The computed buffers that have several copies.
  bool routes_rows = false;
  std::vector<void*> constants;

 private:
  Plan make_plan(const command::Call& call) const;
  void find_stretches(const Section& section);
  BoundStep bind(const Step& step, const Extents& extents, const command::Call& call) const;
  BoundStep bind_work(const Step& step, const Extents& extents) const;
  BoundStep bind_route(const Step& step, const Extents& extents) const;

  Device& device_;
  std::vector<std::shared_ptr<void>> constant_memory_;
  std::map<command::PlanKey, Plan> plans_;
  command::PlanKey key_;  // Of the latest call.
  std::uint64_t calls_ = 0;
};

// Rethrows the exception that is being handled as an Error that starts with the step's label.
[[noreturn]] void rethrow_for(const Step& step);

}  // namespace tutti::detail
