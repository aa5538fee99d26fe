// A Plan is a Schedule bound to one rank's device and to one set of extents: an offset for each
// buffer, and a thunk for each step. It holds no addresses, so calls can share it.
#pragma once

#include <array>
#include <map>

#include "worker/plan/cuda_graph_cache.hpp"
#include "worker/run/commit.hpp"
#include "worker/thunks/shared.hpp"
#include "worker/user_code.hpp"

namespace tutti::detail {

struct PreparedStep {
  Thunk thunk;              // It is empty if the step never runs with these extents.
  bool has_run = false;     // A launch's first run may allocate, so it must not be recorded.
  CudaGraphCache graphs{};  // They replay the run of compute steps that starts here.
};

// How many rows each replica sends to each expert, in one micro-batch of one all-to-all.
struct ExpertCounts {
  std::int64_t rows_at(std::int64_t expert) const;
  // The number of rows that the expert's steps run on. It is rounded up, by an eighth at most, so
  // that few launches need to be prepared. A mask keeps the padding out of every result.
  std::int64_t padded_rows_at(std::int64_t expert) const;

  std::vector<std::int64_t> sent;  // By replica, then by expert.
  std::int64_t experts = 0;
  std::int64_t capacity = 0;  // The most rows that an expert can get.
  bool drops_rows = false;    // Some of this rank's rows go to no expert.
};

class Plan {
 public:
  Plan(const Schedule& schedule, const command::PlanKey& key, Device& device, int local_rank);
  Plan(const Plan&) = delete;

  // Returns a step that works on `rows` rows at its expert. That number depends on the data, so the
  // step is prepared when the number first comes up.
  PreparedStep& at_expert(int step, std::int64_t rows);

  std::vector<bool> copied;  // By source: whether it is copied to the workspace.
  WorkspaceLayout layout;
  std::vector<std::size_t> view_offsets;  // By view: see Schedule::offset_of.
  // A rank's micro-batches differ by one row at most: 10 rows in 3 slices are 4, 3 and 3. Both
  // lists are by step. The first is for the larger micro-batches and for the steps that run once.
  // The second is for the smaller ones, and is empty if there are none.
  std::array<std::vector<PreparedStep>, 2> steps;
  // What each all-to-all last found, by route and micro-batch.
  std::map<std::pair<Symbol, std::int64_t>, ExpertCounts> expert_counts;
  std::optional<Commit>
      commit;  // It runs the steps of the section that commits, which have no thunks.
  std::uint64_t last_used = 0;

 private:
  PreparedStep prepare(const Step& step, const Extents& extents) const;
  void prepare_replicated();
  void prepare_shared(Sharing sharing, int local_rank);

  const Schedule& schedule_;
  Device& device_;
  Extents extents_;
  SharedLaunches shared_;
  std::map<std::pair<int, std::int64_t>, PreparedStep> at_experts_;  // By step and rows.
};

// Calls `body`, and rethrows what that throws as an Error that starts with the step's label.
// Aborted passes through as it is. So does an IndexError, which may belong to an earlier step.
void with_label(const Step& step, const auto& body) try { body(); } catch (const Aborted&) {
  throw;
} catch (const work::IndexError&) {
  throw;
} catch (...) {
  // `fail` would escape the line ends, which a kernel's own message may have.
  throw Error(step.label + ": " + current_exception_message());
}

}  // namespace tutti::detail
