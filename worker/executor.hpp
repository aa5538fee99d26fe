// Carries out one rank's part of a call.
#pragma once

#include <vector>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"
#include "worker/memory.hpp"
#include "worker/observer.hpp"
#include "worker/plan.hpp"

namespace tutti::detail {

// Its vectors keep their capacity from call to call.
class Executor {
 public:
  // `wait` waits for the device, and gives up if the command is aborted.
  Executor(Memory& memory, Mailbox& mailbox, Communicator& communicator,
           std::function<void()> wait);

  // Queues the whole call. The caller then waits for the device. `observer` may be null.
  void run(LoadedSchedule& loaded, const command::Call& call, Observer* observer);

 private:
  struct Current {  // The micro-batch at hand.
    std::int64_t index = 0;
    Share rows{};  // Within the worker's share.
  };

  void place_buffers();
  void upload_indices();
  void run_pass(const Section& section, std::span<const Stretch> stretches);
  void load_ahead(const Section& section, std::int64_t index);
  void resume_micro_batch(const Section& section, const Stretch& stretch);
  void run_steps(int begin, int end);
  void run_step(int at);
  void run_kernel(int at, BoundKernel& kernel);
  void run_observed(int at);
  Array read(const Step& step, int slot);
  bool replay(int begin, int end);
  void point_at_source(int at);
  void load(int at, const Current& micro_batch, Stream stream);

  // The steps that bring micro-batches and ranks together, in exchanges.cpp.
  void reduce_op(const Step& step, BoundStep& bound);
  void place(const Step& step, const BoundStep& bound);
  void exchange(const Step& step);
  void queue_transfer(const Step& step, const BoundStep& bound);
  void finish_transfers();
  void route(int at);
  std::int64_t units_of(int replica, const op::Collective& collect) const;

  Current micro_batch_at(std::int64_t index) const;
  void enter_micro_batch(std::int64_t index);
  BoundStep& bound(int at, const Current& micro_batch) const;
  bool skipped(const Step& step) const;
  Tally& tally_of(Symbol route) const { return plan_->tallies[{route, micro_batch_.index}]; }
  std::int64_t rows_at(Expert expert) const { return tally_of(expert.route).rows_at(expert.index); }
  std::int64_t padded_rows_at(Expert expert) const {
    return tally_of(expert.route).padded_rows_at(expert.index);
  }
  std::byte* copy_for(int buffer, const Current& micro_batch) const;
  std::byte* address(int slot) const {
    return addresses_[schedule_->views[slot].buffer] + plan_->part_offsets[slot];
  }
  void add_buffers(const Step& step, std::vector<void*>& list) const;

  Memory& memory_;
  Device& device_;
  Mailbox& mailbox_;
  Communicator& communicator_;
  std::function<void()> wait_;
  const bool on_cpu_;
  Router router_;

  // Of the call at hand.
  LoadedSchedule* loaded_ = nullptr;
  const Schedule* schedule_ = nullptr;
  const command::Call* call_ = nullptr;
  Observer* observer_ = nullptr;
  Plan* plan_ = nullptr;
  std::byte* workspace_ = nullptr;
  Mesh team_;
  int replica_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t micro_batches_ = 0;  // That have rows.
  std::int64_t rows_before_ = 0;
  Current micro_batch_;
  bool loads_ahead_ = false;

  std::vector<std::byte*> addresses_;  // By buffer.
  std::vector<void*> buffers_;
  std::vector<void*> replay_key_;
  std::vector<Reducing> reducing_;
  std::vector<Gathering> gathering_;
  std::vector<std::size_t> gathered_bytes_;
  std::vector<Sending> sends_;
  std::vector<Receiving> receives_;
  // By Step::first_run and micro-batch.
  std::map<std::pair<int, std::int64_t>, std::vector<std::byte>> kernel_outputs_;
  std::shared_ptr<void> indices_;  // On the device: the rows to pick from its variables.
  std::int64_t indices_room_ = 0;
};

}  // namespace tutti::detail
