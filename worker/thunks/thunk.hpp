// A thunk, as in XLA, is a step that is ready to run. Making one does the slow work that depends on
// shapes, such as preparing a launch. Running it needs only the addresses in the call's frame, and
// allocates nothing after the first time. Each kind of step has a make_thunk in this folder.
#pragma once

#include <functional>

#include "compile/schedule/step_work.hpp"
#include "worker/backend/backend.hpp"

namespace tutti::detail {

class CallFrame;
using Thunk = std::function<void(const Step& step, CallFrame& frame)>;

// A step and the extents that its thunk is made for. The thunk may refer to the step, but not to
// the extents.
struct StepShapes {
  DType dtype(int view) const { return schedule.views[view].dtype; }
  Shape shape(int view) const { return schedule.shape_of(view, extents); }
  std::size_t bytes(int view) const { return byte_count(dtype(view), shape(view)); }
  // The bytes for one row of the batch, or all the bytes of a view that has no rows.
  std::size_t bytes_per_row(int view) const;
  Sizes sizes() const { return sizes_of(schedule, step, extents); }
  // Prepares a launch that fills a view with the identity of `reduce_op`.
  std::shared_ptr<Launch> prepare_identity(int view, ReduceOp reduce_op) const;

  const Schedule& schedule;
  const Step& step;
  const Extents& extents;
  Device& device;
};

Thunk make_thunk(const step::Load& load, const StepShapes& shapes);
Thunk make_thunk(const step::Compute& compute, const StepShapes& shapes);
Thunk make_thunk(const step::Scan& scan, const StepShapes& shapes);
Thunk make_thunk(const step::UserKernel& kernel, const StepShapes& shapes);
Thunk make_thunk(const step::Accumulate& accumulate, const StepShapes& shapes);
Thunk make_thunk(const step::Gather& gather, const StepShapes& shapes);
Thunk make_thunk(const step::StartCollectives& start, const StepShapes& shapes);
Thunk make_thunk(const step::WaitCollectives& wait, const StepShapes& shapes);
Thunk make_thunk(const step::SendRecv& peers, const StepShapes& shapes);
Thunk make_thunk(const step::AllToAll& all_to_all, const StepShapes& shapes);
Thunk make_thunk(const step::Store& store, const StepShapes& shapes);

// The thunk of the first of the steps that share a launch runs them all. The others get no steps.
Thunk make_joined_thunk(std::span<const Step> steps, const StepShapes& shapes);

// The bytes before the current micro-batch's part, in the output of a step::Gather.
std::size_t gather_offset(const op::Collective& collective, const CallFrame& frame,
                          std::size_t unit_bytes);

// A step that only computes needs no frame, just the addresses of its inputs and then its outputs.
// So it can also run within a scan.
using Computation = std::function<void(std::span<void* const> buffers, Backend& backend)>;
Computation make_computation(const step::Compute& compute, const StepShapes& shapes);
Computation make_computation(const step::Scan& scan, const StepShapes& shapes);

// Whether a step has an op without a GPU kernel. On a GPU that op gets the computation below, which
// waits for the device and so must not be recorded into a CUDA graph.
bool needs_cpu(const Step& step);
Computation make_cpu_offload(const Work& work, const Sizes& sizes);

}  // namespace tutti::detail
