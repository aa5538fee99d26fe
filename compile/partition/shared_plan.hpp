// The shared plan. In the replicated plan each rank runs the schedule on its own rows, so each
// reads all the weights and writes a whole gradient. In the shared plan the whole host is one
// replica, with one workspace, and its ranks split each step of the same schedule (partition.hpp).
//
//   replicated, rank r:  y[r] = x[r] W;  dW(r) = x[r]^T dy[r];  all-reduce;  W -= dW
//   shared, rank r:      y[:, r] = x W[:, r];  barrier;  dW[r] = x[:, r]^T dy;  W[r] -= dW[r]
//
// Planning is a pure function of the schedule and the extents. The master runs it for the cost and
// the memory, and each rank for its own launches, and all find the same barriers.
#pragma once

#include "compile/partition/partition.hpp"
#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

// How a host's ranks share a call. The default stands for the replicated plan.
struct Sharing {
  explicit operator bool() const { return ranks > 0; }
  auto operator<=>(const Sharing&) const = default;

  int ranks = 0;  // The first so many of the host take part.
  // What has no rows is split over only so many. Hosts of different sizes so round alike, and their
  // copies of a variable stay equal.
  int common_ranks = 0;
  bool has_peers = false;  // There are other hosts, with which rank 0 does the collectives.
  bool finest = false;     // See Partition::best.
  bool lockstep = false;   // Each step lies between barriers, so that its values can be checked.
  static auto fields(auto& s) {
    return std::tie(s.ranks, s.common_ranks, s.has_peers, s.finest, s.lockstep);
  }
};

struct SharedPlan {
  // One thing that the rank does. Its buffers are the schedule's, or the two of Partition.
  struct Action {
    enum class Kind : std::uint8_t {
      barrier,
      launch,
      launch_first,     // Only in a rank's first micro-batch.
      launch_later,     // Only in the others.
      launch_gathered,  // Its output moves on with the micro-batch: see step::Gather.
      load,             // It copies one of `work` equal shares of the step's rows.
      alone,            // It runs the whole step, as a replica would.
    };
    Kind kind{};
    int work = 0;  // An index into `works`.
    std::vector<WorkList::Part> buffers{};
  };

  // The workspace holds the buffers, then the partial results, and then each rank's staging.
  std::size_t workspace_bytes(int ranks) const { return staging_offset(ranks); }
  std::size_t staging_offset(int rank) const {
    return layout.bytes + partial_bytes + rank * staging_bytes;
  }

  WorkspaceLayout layout;
  std::size_t partial_bytes = 0, staging_bytes = 0;
  double cost = 0;  // Nanoseconds for a call. It is infinite if the plan cannot be made.
  std::vector<Work> works;
  std::array<std::vector<std::vector<Action>>, 2> steps;  // By size of micro-batch, and by step.
};

// `extents` are those of the host's largest micro-batch, which must have rows. `rank` counts within
// the host, and is negative if no launches are wanted.
SharedPlan plan_shared(const Schedule& schedule, const Extents& extents,
                       const std::vector<bool>& copied, Sharing sharing, int rank);
// Nanoseconds for a call under the replicated plan, by the same model, given one rank's extents.
double replicated_cost(const Schedule& schedule, const Extents& extents, int ranks);

}  // namespace tutti::detail
