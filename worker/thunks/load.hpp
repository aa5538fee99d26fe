// The thunk of a step::Load. It has a type of its own because a micro-batch loop also calls its two
// halves separately.
#pragma once

#include "worker/run/call_frame.hpp"

namespace tutti::detail {

struct LoadThunk {
  void operator()(const Step& step, CallFrame& frame);
  // Points the step's output at the current micro-batch's rows, in the source or in the workspace.
  void set_address(const Step& step, CallFrame& frame) const;
  // Copies a micro-batch's rows to the workspace, if they must be copied and `stream` is the one
  // that carries them. That is the copy stream if they are prefetched, and else the compute stream.
  void copy(const Step& step, CallFrame& frame, const MicroBatchRange& micro_batch, Stream stream);

  std::size_t row_bytes;
  std::shared_ptr<Launch> cached_launch{};  // See RowCopy.
};

}  // namespace tutti::detail
