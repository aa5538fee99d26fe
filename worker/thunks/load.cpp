// The thunks that bring data into a call and take it out.
#include "worker/thunks/load.hpp"

namespace tutti::detail {

Thunk make_thunk(const step::Load& /*load*/, const StepShapes& shapes) {
  return LoadThunk{shapes.bytes_per_row(shapes.step.outputs[0])};
}

void LoadThunk::operator()(const Step& step, CallFrame& frame) {
  set_address(step, frame);
  copy(step, frame, frame.micro_batch, Stream::compute);
}

void LoadThunk::set_address(const Step& step, CallFrame& frame) const {
  const int buffer = frame.schedule->views[step.outputs[0]].buffer;
  const int index = frame.schedule->buffers[buffer].index;
  const command::Source& source = frame.call->sources[index];
  const std::int64_t first = step.per_micro_batch ? frame.micro_batch.rows.first : 0;
  frame.addresses[buffer] = frame.plan->copied[index] ? frame.copy_for(buffer, frame.micro_batch)
                                                      : frame.backend.address(source.handle) +
                                                            source.offset + first * row_bytes;
}

void LoadThunk::copy(const Step& step, CallFrame& frame, const MicroBatchRange& micro_batch,
                     Stream stream) {
  const BufferView& view = frame.schedule->views[step.outputs[0]];
  const int index = frame.schedule->buffers[view.buffer].index;
  if (!frame.plan->copied[index]) return;
  const command::Source& source = frame.call->sources[index];
  const bool prefetched = frame.prefetches && frame.backend.can_prefetch(source);
  if (prefetched != (stream == Stream::copy)) return;
  frame.backend.copy_rows(
      {source, view.dtype, row_bytes, step.per_micro_batch ? micro_batch.rows : Share{0, 1},
       frame.copy_for(view.buffer, micro_batch), cached_launch},
      stream);
}

Thunk make_thunk(const step::Store& /*store*/, const StepShapes& shapes) {
  return [bytes = shapes.bytes(shapes.step.inputs[0])](const Step& step, CallFrame& frame) {
    const bool is_result = frame.schedule->buffer_of(step.outputs[0]).kind == BufferKind::result;
    if (!is_result || frame.backend.mailbox.rank() == 0) frame.copy_to_output(step, 0, bytes);
  };
}

}  // namespace tutti::detail
