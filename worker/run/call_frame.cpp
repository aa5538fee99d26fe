#include "worker/run/call_frame.hpp"

#include <numeric>

#include "core/message.hpp"

namespace tutti::detail {

void CallFrame::begin(LoadedSchedule& loaded, const command::Call& next) {
  call = &next;
  schedule = &loaded.schedule;
  plan = &loaded.plan_for(next);
  mesh = {call->stages, static_cast<int>(call->rows.size())};
  stage = mesh.stage_of(backend.mailbox.rank());
  replica = call->sharing ? call->host : mesh.replica_of(backend.mailbox.rank());
  rows = call->rows[replica];
  micro_batches = std::min(rows, call->slices);
  rows_before_ = std::accumulate(call->rows.begin(), call->rows.begin() + replica, std::int64_t{0});

  ensure(plan->layout.bytes <= call->workspace.bytes.size);
  workspace = backend.address(call->workspace);
  addresses.resize(schedule->buffers.size());
  for (std::size_t id = 0; id < addresses.size(); ++id) {
    const int index = schedule->buffers[id].index;
    std::byte*& address = addresses[id];
    switch (schedule->buffers[id].kind) {
      case BufferKind::workspace: address = workspace + plan->layout.offsets[id]; break;
      case BufferKind::variable: address = backend.address(call->sources[index].handle); break;
      case BufferKind::constant: address = loaded.constants[index]; break;
      case BufferKind::update: address = backend.address(call->updates[index]); break;
      case BufferKind::result: address = call->results[index]; break;
      case BufferKind::loaded: break;
    }
  }

  backend.begin_call(next, rows);
  if (mesh.size() > 1) backend.communicator().connect();
  sends.clear();  // An earlier command may have left some.
  receives.clear();
  enter_micro_batch(0);
}

MicroBatchRange CallFrame::micro_batch_at(std::int64_t index) const {
  if (index >= micro_batches) return {index, {rows, 0}};
  const Share share = share_of(rows, micro_batches, index);
  return {index, share, share.count * micro_batches < rows};
}

void CallFrame::enter_micro_batch(std::int64_t index) {
  micro_batch = micro_batch_at(index);
  backend.device.set_micro_batch({call->random_key, first_row(), micro_batch.rows.first});
}

std::span<void* const> CallFrame::buffers_of(std::span<const Step> steps) {
  buffers_.clear();
  for (const Step& step : steps) {
    for (const int view : step.inputs) buffers_.push_back(address(view));
    for (const int view : step.outputs) buffers_.push_back(address(view));
  }
  return buffers_;
}

std::byte* CallFrame::copy_for(int buffer, const MicroBatchRange& user) const {
  return workspace + plan->layout.offsets[buffer] +
         user.index % schedule->buffers[buffer].copies * plan->layout.sizes[buffer];
}

void CallFrame::copy_to_output(const Step& step, std::size_t offset, std::size_t bytes) const {
  const bool is_result = schedule->buffer_of(step.outputs[0]).kind == BufferKind::result;
  backend.device.copy(address(step.outputs[0]) + offset, address(step.inputs[0]), bytes,
                      is_result ? Direction::to_cpu : Direction::on_device, Stream::compute);
}

bool CallFrame::issue_transfers() {
  if (sends.empty() && receives.empty()) return false;
  backend.device.order(Stream::collective, Stream::compute);
  backend.communicator().transfer(sends, receives);
  backend.device.order(Stream::compute, Stream::collective);
  sends.clear();
  receives.clear();
  return true;
}

}  // namespace tutti::detail
