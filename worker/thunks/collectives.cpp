// The thunks that bring the values of micro-batches and of ranks together.
//
// A combine takes two steps. Accumulate or Gather first collects this rank's micro-batches in one
// buffer, and StartCollectives then all-reduces or all-gathers that buffer in place.
#include <algorithm>

#include "worker/run/call_frame.hpp"

namespace tutti::detail {
namespace {

// A gathered value is made of units: rows if the operand has rows, and else one operand for each
// micro-batch. This counts the units that a replica gives. Reduce::none is a gather of a single
// micro-batch, to which over the team only the first replica gives.
std::int64_t units_of(int replica, const op::Collective& collective, const command::Call& call) {
  const std::int64_t rows = call.rows[replica];
  if (collective.reduce == Reduce::gather)
    return collective.by_rows ? rows : std::min(rows, call.slices);
  if (replica != 0 && collective.scope == Level::team) return 0;
  return collective.by_rows ? rows : 1;
}

std::int64_t units_before(int end, const op::Collective& collective, const command::Call& call) {
  std::int64_t units = 0;
  for (int replica = 0; replica < end; ++replica) units += units_of(replica, collective, call);
  return units;
}

}  // namespace

Thunk make_thunk(const step::Accumulate& accumulate, const StepShapes& shapes) {
  const int view = shapes.step.inputs[0];
  const ReduceOp reduce_op = reduce_op_of(accumulate.collective.reduce);
  // An expert may have no rows in any micro-batch, and may be sent more micro-batches than this
  // rank has itself.
  const std::int64_t micro_batches = shapes.extents[Symbol::worker_micro_batches];
  std::shared_ptr<Launch> reduce, reset;
  if (micro_batches > 1 || shapes.step.expert)
    reduce = shapes.device.prepare(
        reduce_work(shapes.dtype(view), element_count(shapes.shape(view)), reduce_op));
  if (micro_batches == 0 || shapes.step.expert) reset = shapes.prepare_identity(view, reduce_op);

  return [&accumulate, reduce, reset, bytes = shapes.bytes(view)](const Step& step,
                                                                  CallFrame& frame) {
    void* total = frame.address(step.outputs[0]);
    void* term = frame.address(step.inputs[0]);
    const bool is_first = !step.per_micro_batch || frame.micro_batch.index == 0;
    const bool has_term = step.expert ? frame.rows_at(step.expert) > 0
                                      : frame.rows > 0 || accumulate.collective.per == Level::team;
    if (!has_term) {
      if (is_first) reset->run({&total, 1});
    } else if (!is_first) {
      reduce->run(std::array{total, term, total});
    } else if (total != term) {
      frame.copy_to_output(step, 0, bytes);
    }
  };
}

std::size_t gather_offset(const op::Collective& collective, const CallFrame& frame,
                          std::size_t unit_bytes) {
  std::int64_t position =
      collective.by_rows ? frame.micro_batch.rows.first : frame.micro_batch.index;
  if (collective.scope == Level::team)
    position += units_before(frame.replica, collective, *frame.call);
  return position * unit_bytes;
}

Thunk make_thunk(const step::Gather& gather, const StepShapes& shapes) {
  const int view = shapes.step.inputs[0];
  return [&collective = gather.collective, bytes = shapes.bytes(view),
          unit_bytes = shapes.bytes_per_row(view)](const Step& step, CallFrame& frame) {
    if (units_of(frame.replica, collective, *frame.call) == 0) return;
    frame.copy_to_output(step, gather_offset(collective, frame, unit_bytes), bytes);
  };
}

Thunk make_thunk(const step::StartCollectives& start, const StepShapes& shapes) {
  std::vector<std::int64_t> counts;
  counts.reserve(shapes.step.outputs.size());
  for (const int view : shapes.step.outputs) counts.push_back(element_count(shapes.shape(view)));

  return [&start, counts = std::move(counts)](const Step& step, CallFrame& frame) {
    const int replicas = frame.mesh.replicas;
    if (replicas == 1) return;
    auto& [reducing, gathering, gathered_bytes] = frame.collectives;
    reducing.clear();
    gathering.clear();
    gathered_bytes.resize(counts.size() * replicas);
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const auto& [collective, compressible] = start.items[i];
      const DType dtype = frame.schedule->views[step.outputs[i]].dtype;
      std::byte* data = frame.address(step.outputs[i]);
      if (reduces(collective.reduce)) {
        reducing.push_back({data, data, counts[i], dtype, reduce_op_of(collective.reduce)});
        reducing.back().gradient = compressible;
        if (collective.reduce_scatter)
          reducing.back().shard = shard_of(counts[i], frame.call->extents);
        continue;
      }
      // The output is all the replicas' units, which are of one size.
      const std::int64_t units = units_before(replicas, collective, *frame.call);
      const std::size_t unit_bytes = units == 0 ? 0 : counts[i] / units * size_of(dtype);
      const auto bytes = std::span(gathered_bytes).subspan(i * replicas, replicas);
      for (int replica = 0; replica < replicas; ++replica)
        bytes[replica] = units_of(replica, collective, *frame.call) * unit_bytes;
      gathering.push_back(
          {data + units_before(frame.replica, collective, *frame.call) * unit_bytes, data, bytes});
    }
    frame.backend.device.order(Stream::collective, Stream::compute);
    if (start.in_background) {
      frame.backend.device.order(Stream::background, Stream::compute);
      return frame.communicator().reduce_in_background(reducing, frame.stage_group());
    }
    if (!reducing.empty()) frame.communicator().start_reduce(reducing, frame.stage_group());
    if (!gathering.empty()) frame.communicator().gather(gathering, frame.stage_group());
  };
}

Thunk make_thunk(const step::WaitCollectives& wait, const StepShapes& /*shapes*/) {
  return [&wait](const Step& /*step*/, CallFrame& frame) {
    // A solo call has started no collective, and must not wait for any that a failed call left.
    if (frame.mesh.size() == 1) return;
    frame.communicator().join();
    frame.backend.device.order(Stream::compute, Stream::collective);
    if (wait.for_background) frame.backend.device.order(Stream::compute, Stream::background);
  };
}

Thunk make_thunk(const step::SendRecv& peers, const StepShapes& shapes) {
  std::vector<std::size_t> bytes;  // For the inputs, and then for the outputs.
  for (const auto* views : {&shapes.step.inputs, &shapes.step.outputs}) {
    for (const int view : *views) bytes.push_back(shapes.bytes(view));
  }
  return [&peers, bytes = std::move(bytes)](const Step& step, CallFrame& frame) {
    auto size = bytes.begin();
    for (int i = 0; const int view : step.inputs)
      frame.sends.push_back({peers.send_to[i++], frame.address(view), *size++});
    for (int i = 0; const int view : step.outputs)
      frame.receives.push_back({peers.receive_from[i++], frame.address(view), *size++});
    // In a loop a transfer's time is odd, and the loop issues it at the end of the tick.
    if (step.time == 0) frame.issue_transfers();
  };
}

}  // namespace tutti::detail
