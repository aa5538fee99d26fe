#include "worker/executor.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

Executor::Executor(Memory& memory, Mailbox& mailbox, Communicator& communicator,
                   std::function<void()> wait)
    : memory_(memory),
      device_(memory.device()),
      mailbox_(mailbox),
      communicator_(communicator),
      wait_(std::move(wait)),
      on_cpu_(device_.is_cpu()),
      router_(device_, communicator, wait_) {}

void Executor::run(LoadedSchedule& loaded, const command::Call& call, Observer* observer) {
  loaded_ = &loaded;
  observer_ = observer;
  schedule_ = &loaded.schedule;
  call_ = &call;
  plan_ = &loaded.plan_for(call);
  team_ = {call.stages, static_cast<int>(call.rows.size())};
  replica_ = team_.replica_of(mailbox_.rank());
  rows_ = call.rows[replica_];
  micro_batches_ = std::min(rows_, call.slices);
  rows_before_ = std::accumulate(call.rows.begin(), call.rows.begin() + replica_, std::int64_t{0});
  place_buffers();
  if (!on_cpu_) upload_indices();
  if (team_.size() > 1) communicator_.connect();
  router_.begin_call(team_, mailbox_.rank());
  sends_.clear();  // A call that failed may have left some.
  receives_.clear();
  enter_micro_batch(0);
  for (std::size_t index = 0; const Section& section : schedule_->sections) {
    loads_ahead_ = section.prefetches;
    section.is_loop ? run_pass(section, loaded.stretches[index])
                    : run_steps(section.begin, section.end);
    ++index;
  }
}

void Executor::place_buffers() {
  ensure(plan_->layout.bytes <= call_->workspace.host.size);
  workspace_ = memory_.address(call_->workspace);
  addresses_.resize(schedule_->buffers.size());
  for (std::size_t id = 0; id < addresses_.size(); ++id) {
    const auto index = static_cast<std::size_t>(schedule_->buffers[id].index);
    switch (schedule_->buffers[id].kind) {
      case BufferKind::workspace: addresses_[id] = workspace_ + plan_->layout.offsets[id]; break;
      case BufferKind::variable:
        addresses_[id] = memory_.address(call_->sources[index].handle);
        break;
      case BufferKind::constant:
        addresses_[id] = static_cast<std::byte*>(loaded_->constants[index]);
        break;
      case BufferKind::update: addresses_[id] = memory_.address(call_->updates[index]); break;
      case BufferKind::result: addresses_[id] = call_->results[index]; break;
      case BufferKind::loaded: break;
    }
  }
}

void Executor::upload_indices() {
  const auto picks = [](const command::Source& source) {
    return source.handle.id != 0 && source.indices != nullptr;
  };
  const auto variable = std::ranges::find_if(call_->sources, picks);  // All share one selection.
  if (variable == call_->sources.end()) return;
  const std::size_t bytes = static_cast<std::size_t>(rows_) * sizeof(std::int64_t);
  if (rows_ > indices_room_) {
    indices_ = device_.allocate(bytes);
    indices_room_ = rows_;
  }
  device_.copy(indices_.get(), variable->indices, bytes, Direction::to_device, Stream::compute);
}

Executor::Current Executor::micro_batch_at(std::int64_t index) const {
  return {index, index < micro_batches_ ? share_of(rows_, micro_batches_, index) : Share{rows_, 0}};
}

void Executor::enter_micro_batch(std::int64_t index) {
  micro_batch_ = micro_batch_at(index);
  device_.set_micro_batch(
      {call_->random_key, rows_before_ + micro_batch_.rows.first, micro_batch_.rows.first});
}

BoundStep& Executor::bound(int at, const Current& micro_batch) const {
  const Step& step = schedule_->steps[at];
  if (step.expert && !step.is<step::Accumulate>())
    return loaded_->bound_for(*plan_, at, padded_rows_at(step.expert), *call_);
  const bool smaller = step.per_micro_batch && micro_batch.rows.count > 0 &&
                       micro_batch.rows.count * micro_batches_ < rows_;
  return plan_->steps[smaller][at];
}

bool Executor::skipped(const Step& step) const {
  if (!step.per_micro_batch || step.is<step::AllToAll>()) return false;
  if (step.expert) return !step.is<step::Accumulate>() && rows_at(step.expert) == 0;
  if (micro_batch_.rows.count > 0) return false;
  return micro_batch_.index > 0 || (!schedule_->runs_without_rows && !step.is<step::Accumulate>());
}

// A rank that has run out of micro-batches still serves its places, for as long as any other has
// some.
void Executor::run_pass(const Section& section, std::span<const Stretch> stretches) {
  const std::int64_t most = loaded_->routes_rows ? std::ranges::max(call_->rows) : rows_;
  const std::int64_t turns = std::clamp<std::int64_t>(most, 1, call_->slices);
  load_ahead(section, 0);
  for (std::int64_t now = 0; now < stretches.back().time + turns * Step::period; ++now) {
    for (const Stretch& stretch : stretches) {
      const auto [index, late] = std::div(now - stretch.time, std::int64_t{Step::period});
      if (late != 0 || index < 0 || index >= turns) continue;
      enter_micro_batch(index);
      if (stretches.size() > 1) resume_micro_batch(section, stretch);
      device_.order(Stream::compute, Stream::copy);
      load_ahead(section, index + 1);
      run_steps(stretch.begin, stretch.end);
    }
    finish_transfers();
  }
}

// Off the host, the next micro-batch's inputs are copied while this one computes.
void Executor::load_ahead(const Section& section, std::int64_t index) {
  if (!section.prefetches || index >= micro_batches_) return;
  device_.order(Stream::copy,
                Stream::compute);  // The micro-batch before this one used the same buffers.
  for (int at = section.begin; at < section.end; ++at) {
    if (schedule_->steps[at].is<step::Load>()) load(at, micro_batch_at(index), Stream::copy);
  }
}

// In a pipeline other micro-batches have had their turn since this one last had.
void Executor::resume_micro_batch(const Section& section, const Stretch& stretch) {
  for (const int buffer : loaded_->rotating) addresses_[buffer] = copy_for(buffer, micro_batch_);
  for (int at = section.begin; at < stretch.begin; ++at) {
    const Step& step = schedule_->steps[at];
    if (step.is<step::Load>() && !skipped(step)) point_at_source(at);
  }
}

void Executor::run_steps(int begin, int end) {
  for (int at = begin; at < end; ++at) {
    const Step& step = schedule_->steps[at];
    if (skipped(step)) continue;
    mailbox_.rank_state().activity.set(loaded_->activities[at]);
    mailbox_.check();
    if (observer_ != nullptr) {
      run_observed(at);
      continue;
    }
    try {
      const int run_end = loaded_->run_ends[at];
      if (!on_cpu_ && run_end > at + 1 && replay(at, run_end)) {
        at = run_end - 1;
      } else {
        run_step(at);
      }
    } catch (...) {
      rethrow_for(step);
    }
  }
}

void Executor::run_observed(int at) {
  const Step& step = schedule_->steps[at];
  const StepView view{*schedule_,
                      at,
                      micro_batch_.index,
                      {rows_before_ + micro_batch_.rows.first, micro_batch_.rows.count},
                      [&](int slot) { return read(step, slot); }};
  observer_->before(view);
  try {
    run_step(at);
    if (observer_->needs_results()) wait_();
  } catch (...) {
    rethrow_for(step);
  }
  observer_->after(view);
}

Array Executor::read(const Step& step, int slot) {
  Extents extents = call_->extents;
  if (step.per_micro_batch) extents.set(Symbol::rows, micro_batch_.rows.count);
  if (step.expert) extents.set(step.expert.route, padded_rows_at(step.expert));
  const DType dtype = schedule_->views[slot].dtype;
  Shape shape = schedule_->shape_of(slot, extents);
  if (on_cpu_) return wrap(dtype, std::move(shape), borrowed(address(slot)));
  Array value = uninitialized(dtype, std::move(shape));
  device_.copy(data_of(value), address(slot), bytes_of(value), Direction::to_cpu, Stream::compute);
  device_.wait([] {});  // Not `wait_`, which may give up while the copy is under way.
  return value;
}

void Executor::add_buffers(const Step& step, std::vector<void*>& list) const {
  for (const int slot : step.inputs) list.push_back(address(slot));
  for (const int slot : step.outputs) list.push_back(address(slot));
}

void Executor::run_step(int at) {
  const Step& step = schedule_->steps[at];
  BoundStep& ready = bound(at, micro_batch_);
  buffers_.clear();
  if (step.is<step::Compute>()) {
    add_buffers(step, buffers_);
    ready.launch->run(buffers_);
    ready.has_run = true;
    return;
  }
  if (step.is<step::UserKernel>()) return run_kernel(at, *ready.kernel);
  if (step.is<step::Accumulate>()) return reduce_op(step, ready);
  if (step.is<step::Gather>()) return place(step, ready);
  if (step.is<step::StartCollectives>()) return exchange(step);
  if (step.is<step::AllToAll>()) return route(at);
  if (step.is<step::Load>()) {
    point_at_source(at);
    load(at, micro_batch_, Stream::compute);
  } else if (step.is<step::WaitCollectives>()) {
    // A solo call has begun no exchange, and a call that failed may have left some.
    if (team_.size() > 1) communicator_.join();
    device_.order(Stream::compute, Stream::collective);
  } else if (step.is<step::SendRecv>()) {
    queue_transfer(step, ready);
    if (step.time == 0) finish_transfers();  // It is no part of a loop.
  } else {
    const bool to_result = schedule_->buffer_of(step.outputs[0]).kind == BufferKind::result;
    if (to_result && mailbox_.rank() != 0) return;
    device_.copy(address(step.outputs[0]), address(step.inputs[0]), ready.bytes,
                 to_result ? Direction::to_cpu : Direction::on_device, Stream::compute);
  }
}

void Executor::run_kernel(int at, BoundKernel& kernel) {
  const Step& step = schedule_->steps[at];
  add_buffers(step, buffers_);
  const int first_run = step.as<step::UserKernel>()->first_run;
  const auto kept = [&]() -> auto& { return kernel_outputs_[{first_run, micro_batch_.index}]; };
  if (first_run >= 0 && first_run != at) return kernel.repeat(device_, buffers_, kept());
  const bool of_batch = step.per_micro_batch && !step.expert;
  kernel.run(device_, buffers_, mailbox_.rank(),
             of_batch ? rows_before_ + micro_batch_.rows.first : 0, wait_);
  if (first_run == at) kernel.keep_outputs(kept());
}

// Runs consecutive compute steps as one recorded launch, unless one of them has never run.
bool Executor::replay(int begin, int end) {
  replay_key_.clear();
  for (int at = begin; at < end; ++at) {
    if (skipped(schedule_->steps[at])) continue;
    const BoundStep& ready = bound(at, micro_batch_);
    if (!ready.has_run) return false;
    replay_key_.push_back(ready.launch.get());
    add_buffers(schedule_->steps[at], replay_key_);
  }
  Launch* recording =
      bound(begin, micro_batch_).recordings.find_or_record(replay_key_, device_, [&] {
        for (int at = begin; at < end; ++at) {
          if (!skipped(schedule_->steps[at])) run_step(at);
        }
      });
  if (recording) recording->run({});
  return recording != nullptr;
}

std::byte* Executor::copy_for(int buffer, const Current& micro_batch) const {
  return workspace_ + plan_->layout.offsets[buffer] +
         micro_batch.index % schedule_->buffers[buffer].copies * plan_->layout.sizes[buffer];
}

void Executor::point_at_source(int at) {
  const Step& step = schedule_->steps[at];
  const int id = schedule_->views[step.outputs[0]].buffer;
  const command::Source& source = call_->sources[schedule_->buffers[id].index];
  const std::int64_t first = step.per_micro_batch ? micro_batch_.rows.first : 0;
  addresses_[id] = source.needs_copy(on_cpu_) ? copy_for(id, micro_batch_)
                                              : memory_.address(source.handle) + source.offset +
                                                    first * bound(at, micro_batch_).unit_bytes;
}

// Copies from the host go on the copy stream if the pass loads ahead, and all else on the compute
// stream.
void Executor::load(int at, const Current& micro_batch, Stream stream) {
  const int id = schedule_->views[schedule_->steps[at].outputs[0]].buffer;
  const command::Source& source = call_->sources[schedule_->buffers[id].index];
  if (!source.needs_copy(on_cpu_)) return;
  const bool from_host = !on_cpu_ && source.handle.id == 0;
  if (stream != (from_host && loads_ahead_ ? Stream::copy : Stream::compute)) return;

  BoundStep& ready = bound(at, micro_batch);
  const Share rows = schedule_->steps[at].per_micro_batch ? micro_batch.rows : Share{0, 1};
  const std::size_t skipped_bytes = static_cast<std::size_t>(rows.first) * ready.unit_bytes;
  std::byte* from = memory_.address(source.handle) + source.offset;
  std::byte* to = copy_for(id, micro_batch);
  if (ready.launch) {
    const std::array<void*, 3> buffers{from,
                                       static_cast<std::int64_t*>(indices_.get()) + rows.first, to};
    return ready.launch->run(buffers);
  }
  if (source.indices != nullptr) {
    const std::span indices(source.indices + rows.first, static_cast<std::size_t>(rows.count));
    pick_rows(on_cpu_ ? to : source.staging + skipped_bytes, from, indices, ready.unit_bytes);
  } else if (source.staging != nullptr) {
    copy_bytes(source.staging + skipped_bytes, from + skipped_bytes, ready.bytes);
  }
  if (on_cpu_) return;
  device_.copy(to, (source.staging != nullptr ? source.staging : from) + skipped_bytes, ready.bytes,
               from_host ? Direction::to_device : Direction::on_device, stream);
}

}  // namespace tutti::detail
