// Carries out one rank's part of a call.
#pragma once

#include <vector>

#include "collectives/communicator.hpp"
#include "shmem/mailbox.hpp"
#include "worker/memory.hpp"
#include "worker/plan.hpp"

namespace tutti::detail {

// Its vectors keep their capacity from call to call.
class Executor {
 public:
  // `wait` waits for the device, and gives up if the command is aborted.
  Executor(Memory& memory, Mailbox& mailbox, Communicator& communicator,
           std::function<void()> wait);

  // Queues the whole call. The caller then waits for the device.
  void run(LoadedSchedule& loaded, const command::Call& call);

 private:
  struct Current {  // The piece at hand.
    std::int64_t index = 0;
    Share rows{};  // Within the worker's share.
  };

  void place_buffers();
  void upload_indices();
  void run_pass(const Section& section);
  void run_steps(const Section& section);
  void run_step(int at);
  bool replay(int begin, int end);
  void load(int at, const Current& piece, Lane lane);
  void fold(const Step& step, BoundStep& bound);
  void place(const Step& step, const BoundStep& bound);
  void exchange(const Step& step);

  Current piece_at(std::int64_t index) const;
  void enter_piece(std::int64_t index);
  BoundStep& bound(int at, const Current& piece) const;
  bool skipped(const Step& step) const;
  std::int64_t units_of(int rank, const op::Collect& collect) const;
  std::byte* address(int slot) const { return addresses_[schedule_->slots[slot].buffer]; }
  void add_buffers(const Step& step, std::vector<void*>& list) const;

  Memory& memory_;
  Device& device_;
  Mailbox& mailbox_;
  Communicator& communicator_;
  std::function<void()> wait_;
  const bool on_host_;

  // Of the call at hand.
  LoadedSchedule* loaded_ = nullptr;
  const Schedule* schedule_ = nullptr;
  const command::Call* call_ = nullptr;
  Plan* plan_ = nullptr;
  std::byte* workspace_ = nullptr;
  std::int64_t rows_ = 0;
  std::int64_t pieces_ = 0;  // That have rows.
  std::int64_t rows_before_ = 0;
  Current piece_;

  std::vector<std::byte*> addresses_;  // By buffer.
  std::vector<void*> buffers_;
  std::vector<Reducing> reducing_;
  std::vector<Gathering> gathering_;
  std::vector<std::size_t> gathered_bytes_;
  std::shared_ptr<void> indices_;  // On the device: the rows to pick from its variables.
  std::int64_t indices_room_ = 0;
};

}  // namespace tutti::detail
