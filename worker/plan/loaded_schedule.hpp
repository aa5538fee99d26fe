// A function's Schedule as one rank holds it between calls. Beside the schedule it has what can be
// worked out without the extents, and a cache of the Plans for the extents that calls have had.
#pragma once

#include "worker/plan/plan.hpp"

namespace tutti::detail {

// The steps in [begin, end) of a section, which all have the same Step::time.
struct TimeSlot {
  int begin, end, time;
};

struct SectionIndex {
  std::vector<TimeSlot> slots;  // In order. There are several only in a pipeline's loop.
  std::vector<int> loads;       // The section's Load steps, in order.
};

class LoadedSchedule {
 public:
  // Reads a serialised Schedule, and queues the upload of its constants.
  LoadedSchedule(Bytes bytes, Backend& backend);

  // Makes the plan if it is not in the cache. Finding one allocates nothing.
  Plan& plan_for(const command::Call& call);

  Schedule schedule;
  std::vector<std::byte*> constants;       // In the device's memory.
  std::vector<Activity::Text> activities;  // By step: its label, packed for the rank state.
  std::vector<SectionIndex> sections;
  // By step: if it starts a run of compute steps that can be one CUDA graph, the end of that run.
  // Otherwise it is zero. The second list is for a rank that works alone, and so has no
  // collectives.
  std::array<std::vector<int>, 2> graph_ends;
  std::vector<int> rotating_buffers;  // The intermediate values that have several copies.
  bool has_all_to_all = false;

 private:
  void index_section(const Section& section);
  void find_graphs(const Section& section, bool alone);

  Device& device_;
  int local_rank_;
  std::map<command::PlanKey, Plan> plans_;
  command::PlanKey key_;  // It is the latest call's, and is kept for its capacity.
  std::uint64_t calls_ = 0;
};

}  // namespace tutti::detail
