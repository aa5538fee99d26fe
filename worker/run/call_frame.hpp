// The state of the call that a rank is running: its share of the rows, the current micro-batch, and
// the address of each buffer. The Executor moves it along, and the thunks work on it. A rank reuses
// one frame for all its calls, so its vectors keep their capacity.
#pragma once

#include "worker/plan/loaded_schedule.hpp"

namespace tutti::detail {

struct MicroBatchRange {
  std::int64_t index = 0;
  Share rows{};             // They are counted from the start of the rank's share.
  bool is_smaller = false;  // It has one row less than the largest. See Plan::steps.
};

class CallFrame {
 public:
  explicit CallFrame(Backend& backend) : backend(backend) {}

  // Finds the call's plan, and the addresses of all buffers but those that Load steps set.
  void begin(LoadedSchedule& loaded, const command::Call& next);

  // A micro-batch past this rank's last one is empty.
  MicroBatchRange micro_batch_at(std::int64_t index) const;
  void enter_micro_batch(std::int64_t index);
  // The position of the current micro-batch in the whole batch.
  std::int64_t first_row() const { return rows_before_ + micro_batch.rows.first; }

  std::byte* address(int view) const {
    return addresses[schedule->views[view].buffer] + plan->view_offsets[view];
  }
  // The addresses of a step's inputs and then its outputs. They are valid until the next use.
  std::span<void* const> buffers_of(const Step& step) { return buffers_of({&step, 1}); }
  std::span<void* const> buffers_of(std::span<const Step> steps);
  // The copy of a workspace buffer that a micro-batch uses. See Buffer::copies.
  std::byte* copy_for(int buffer, const MicroBatchRange& user) const;
  // Queues a copy of a step's input into its output, `offset` bytes in.
  void copy_to_output(const Step& step, std::size_t offset, std::size_t bytes) const;

  // For collectives among the replicas, which in the shared plan are the hosts.
  Communicator& communicator() const {
    return call->sharing ? backend.communicator().among_hosts() : backend.communicator();
  }
  // The ranks that run the same stage of the pipeline as this one.
  Group stage_group() const { return {stage, mesh.stages, mesh.replicas}; }
  // Issues `sends` and `receives` together. Returns whether there were any.
  bool issue_transfers();

  // These describe the current micro-batch, once the all-to-all's route step has run for it.
  ExpertCounts& counts_for(Symbol route) const {
    return plan->expert_counts[{route, micro_batch.index}];
  }
  std::int64_t rows_at(Expert expert) const {
    return counts_for(expert.route).rows_at(expert.index);
  }
  std::int64_t padded_rows_at(Expert expert) const {
    return counts_for(expert.route).padded_rows_at(expert.index);
  }

  Backend& backend;
  const command::Call* call = nullptr;
  const Schedule* schedule = nullptr;
  Plan* plan = nullptr;
  Mesh mesh;
  int stage = 0;
  int replica = 0;
  std::int64_t rows = 0;           // This rank's share of the batch.
  std::int64_t micro_batches = 0;  // Only those that have rows are counted.
  MicroBatchRange micro_batch;
  bool prefetches = false;  // It is that of the current section.
  std::byte* workspace = nullptr;
  std::vector<std::byte*> addresses;  // By buffer.

  // The rest is working memory for the thunks and the Executor.
  struct {
    std::vector<ReduceItem> reducing;
    std::vector<GatherItem> gathering;
    std::vector<std::size_t> gathered_bytes;
  } collectives;
  std::vector<SendItem> sends;  // These two wait for `issue_transfers`.
  std::vector<ReceiveItem> receives;
  struct Routing {  // A GPU may read these until the next wait.
    std::vector<std::int64_t> destinations, order, inverse, next;
    std::vector<std::uint8_t> mask;

  } routing;
  std::vector<void*> graph_key;
  // The saved outputs of user kernels, by UserKernel::first_run and micro-batch.
  std::map<std::pair<int, std::int64_t>, std::vector<std::byte>> kernel_outputs;

 private:
  std::int64_t rows_before_ = 0;  // The rows of the replicas before this one.
  std::vector<void*> buffers_;
};

}  // namespace tutti::detail
