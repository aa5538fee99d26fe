#include "worker/executor.hpp"

#include <algorithm>
#include <numeric>

#include "core/message.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

using Kind = Step::Kind;

// Variables alternate between two slabs, and pieces between two buffers.
constexpr std::size_t most_recordings = 8;

}  // namespace

Executor::Executor(Memory& memory, Mailbox& mailbox, Communicator& communicator,
                   std::function<void()> wait)
    : memory_(memory),
      device_(memory.device()),
      mailbox_(mailbox),
      communicator_(communicator),
      wait_(std::move(wait)),
      on_host_(device_.is_host()) {}

void Executor::run(LoadedSchedule& loaded, const command::Call& call) {
  loaded_ = &loaded;
  schedule_ = &loaded.schedule;
  call_ = &call;
  plan_ = &loaded.plan_for(call);
  rows_ = call.rows[mailbox_.rank()];
  pieces_ = std::min(rows_, call.slices);
  rows_before_ =
      std::accumulate(call.rows.begin(), call.rows.begin() + mailbox_.rank(), std::int64_t{0});
  place_buffers();
  if (!on_host_) upload_indices();
  enter_piece(0);
  for (const Section& section : schedule_->sections)
    section.is_pass ? run_pass(section) : run_steps(section);
}

void Executor::place_buffers() {
  ensure(plan_->layout.bytes <= call_->workspace.host.size);
  workspace_ = memory_.address(call_->workspace);
  addresses_.resize(schedule_->buffers.size());
  for (std::size_t id = 0; id < addresses_.size(); ++id) {
    const auto index = static_cast<std::size_t>(schedule_->buffers[id].index);
    switch (schedule_->buffers[id].home) {
      case Home::workspace: addresses_[id] = workspace_ + plan_->layout.offsets[id]; break;
      case Home::variable: addresses_[id] = memory_.address(call_->sources[index].slab); break;
      case Home::constant:
        addresses_[id] = static_cast<std::byte*>(loaded_->constants[index]);
        break;
      case Home::update: addresses_[id] = memory_.address(call_->updates[index]); break;
      case Home::result: addresses_[id] = call_->results[index]; break;
      case Home::loaded: break;
    }
  }
}

void Executor::upload_indices() {
  const auto picks = [](const command::Source& source) {
    return source.slab.id != 0 && source.indices != nullptr;
  };
  const auto variable = std::ranges::find_if(call_->sources, picks);  // All share one selection.
  if (variable == call_->sources.end()) return;
  const std::size_t bytes = static_cast<std::size_t>(rows_) * sizeof(std::int64_t);
  if (rows_ > indices_room_) {
    indices_ = device_.allocate(bytes);
    indices_room_ = rows_;
  }
  device_.copy(indices_.get(), variable->indices, bytes, Direction::to_device, Lane::compute);
}

Executor::Current Executor::piece_at(std::int64_t index) const {
  return {index, share_of(rows_, std::max<std::int64_t>(pieces_, 1), index)};
}

void Executor::enter_piece(std::int64_t index) {
  piece_ = piece_at(index);
  device_.set_piece({call_->random_key, rows_before_ + piece_.rows.first, piece_.rows.first});
}

BoundStep& Executor::bound(int at, const Current& piece) const {
  const bool smaller = schedule_->steps[at].per_piece && piece.rows.count * pieces_ < rows_;
  return plan_->steps[smaller][at];
}

bool Executor::skipped(const Step& step) const {
  return step.per_piece && rows_ == 0 && !schedule_->runs_without_rows && step.kind != Kind::fold;
}

// Off the host, the next piece's inputs are copied while this one computes.
void Executor::run_pass(const Section& section) {
  const auto load_ahead = [&](std::int64_t index) {
    if (on_host_ || index >= pieces_) return;
    device_.order(Lane::copy, Lane::compute);  // The piece before this one used the same buffers.
    for (int at = section.begin; at < section.end; ++at) {
      if (schedule_->steps[at].kind == Kind::load) load(at, piece_at(index), Lane::copy);
    }
  };
  load_ahead(0);
  for (std::int64_t index = 0; index < std::max<std::int64_t>(pieces_, 1); ++index) {
    enter_piece(index);
    device_.order(Lane::compute, Lane::copy);
    load_ahead(index + 1);
    run_steps(section);
  }
}

void Executor::run_steps(const Section& section) {
  for (int at = section.begin; at < section.end; ++at) {
    const Step& step = schedule_->steps[at];
    if (skipped(step)) continue;
    mailbox_.seat().activity.set(loaded_->activities[at]);
    mailbox_.check();
    try {
      const int end = loaded_->run_ends[at];
      if (!on_host_ && end > at + 1 && replay(at, end)) {
        at = end - 1;
      } else {
        run_step(at);
      }
    } catch (...) {
      rethrow_for(step);
    }
  }
}

void Executor::add_buffers(const Step& step, std::vector<void*>& list) const {
  for (const int slot : step.inputs) list.push_back(address(slot));
  for (const int slot : step.outputs) list.push_back(address(slot));
}

void Executor::run_step(int at) {
  const Step& step = schedule_->steps[at];
  BoundStep& ready = bound(at, piece_);
  buffers_.clear();
  switch (step.kind) {
    case Kind::load: return load(at, piece_, Lane::compute);
    case Kind::compute: add_buffers(step, buffers_); return ready.launch->run(buffers_);
    case Kind::kernel:
      add_buffers(step, buffers_);
      return ready.kernel->run(device_, buffers_, mailbox_.rank(),
                               step.per_piece ? rows_before_ + piece_.rows.first : 0, wait_);
    case Kind::fold: return fold(step, ready);
    case Kind::place: return place(step, ready);
    case Kind::exchange: return exchange(step);
    case Kind::join: return device_.order(Lane::compute, Lane::collective);
    case Kind::store:
      const bool to_result =
          schedule_->buffers[schedule_->slots[step.outputs[0]].buffer].home == Home::result;
      if (to_result && mailbox_.rank() != 0) return;
      device_.copy(address(step.outputs[0]), address(step.inputs[0]), ready.bytes,
                   to_result ? Direction::to_host : Direction::on_device, Lane::compute);
  }
}

// Runs a stretch of compute steps as one recorded launch, if it has been seen before.
bool Executor::replay(int begin, int end) {
  buffers_.clear();
  for (int at = begin; at < end; ++at) {
    if (!skipped(schedule_->steps[at])) add_buffers(schedule_->steps[at], buffers_);
  }
  auto& recordings = bound(begin, piece_).recordings;
  const auto found = recordings.find(buffers_);
  if (found == recordings.end()) {
    if (recordings.size() < most_recordings) recordings.emplace(buffers_, nullptr);
    return false;
  }
  std::unique_ptr<Launch>& recording = found->second;
  if (!recording) {
    recording = device_.record([&] {
      for (int at = begin; at < end; ++at) {
        if (!skipped(schedule_->steps[at])) run_step(at);
      }
    });
  }
  if (recording) recording->run({});
  return recording != nullptr;
}

// Copies from the host go on the copy lane if the buffer is doubled, and all else on the compute
// lane. Either way it is the turn on the compute lane that points the buffer at this piece.
void Executor::load(int at, const Current& piece, Lane lane) {
  const int id = schedule_->slots[schedule_->steps[at].outputs[0]].buffer;
  const Buffer& buffer = schedule_->buffers[id];
  const command::Source& source = call_->sources[buffer.index];
  BoundStep& ready = bound(at, piece);
  const Share rows = schedule_->steps[at].per_piece ? piece.rows : Share{0, 1};
  const std::size_t skipped_bytes = static_cast<std::size_t>(rows.first) * ready.unit_bytes;
  std::byte* from = memory_.address(source.slab) + source.offset;
  std::byte* to = workspace_ + plan_->layout.offsets[id] +
                  piece.index % buffer.copies * plan_->layout.sizes[id];
  if (lane == Lane::compute)
    addresses_[id] = source.needs_copy(on_host_) ? to : from + skipped_bytes;
  if (!source.needs_copy(on_host_)) return;

  const bool from_host = !on_host_ && source.slab.id == 0;
  if (lane != (from_host && buffer.copies > 1 ? Lane::copy : Lane::compute)) return;
  if (ready.launch) {
    const std::array<void*, 3> buffers{from,
                                       static_cast<std::int64_t*>(indices_.get()) + rows.first, to};
    return ready.launch->run(buffers);
  }
  if (source.indices != nullptr) {
    const std::span indices(source.indices + rows.first, static_cast<std::size_t>(rows.count));
    pick_rows(on_host_ ? to : source.staging + skipped_bytes, from, indices, ready.unit_bytes);
    from = source.staging;
  }
  if (from_host) device_.copy(to, from + skipped_bytes, ready.bytes, Direction::to_device, lane);
}

void Executor::fold(const Step& step, BoundStep& bound) {
  const std::array<void*, 3> buffers{address(step.outputs[0]), address(step.inputs[0]),
                                     address(step.outputs[0])};
  if (rows_ == 0) {
    bound.identity->run(std::span(buffers).first(1));
  } else if (step.per_piece && piece_.index > 0) {
    bound.launch->run(buffers);
  } else if (buffers[0] != buffers[1]) {
    device_.copy(buffers[0], buffers[1], bound.bytes, Direction::on_device, Lane::compute);
  }
}

// How many rows, or else pieces, a rank gives to a gathered value.
std::int64_t Executor::units_of(int rank, const op::Collect& collect) const {
  const std::int64_t rows = call_->rows[rank];
  if (collect.reduce == Reduce::gather)
    return collect.by_rows ? rows : std::min(rows, call_->slices);
  return rank != 0 && collect.scope == Level::team ? 0 : collect.by_rows ? rows : 1;
}

void Executor::place(const Step& step, const BoundStep& bound) {
  const auto& collect = std::get<op::Collect>(step.op);
  if (units_of(mailbox_.rank(), collect) == 0) return;
  std::int64_t before = collect.by_rows ? piece_.rows.first : piece_.index;
  for (int rank = 0; collect.scope == Level::team && rank < mailbox_.rank(); ++rank)
    before += units_of(rank, collect);
  const bool to_result =
      schedule_->buffers[schedule_->slots[step.outputs[0]].buffer].home == Home::result;
  device_.copy(address(step.outputs[0]) + static_cast<std::size_t>(before) * bound.unit_bytes,
               address(step.inputs[0]), bound.bytes,
               to_result ? Direction::to_host : Direction::on_device, Lane::compute);
}

void Executor::exchange(const Step& step) {
  const std::size_t ranks = call_->rows.size();
  if (ranks == 1) return;
  reducing_.clear();
  gathering_.clear();
  gathered_bytes_.resize(step.outputs.size() * ranks);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const op::Collect& collect = step.collects[i];
    const Slot& slot = schedule_->slots[step.outputs[i]];
    std::byte* data = address(step.outputs[i]);
    const std::int64_t count = plan_->counts[step.outputs[i]];
    if (folds(collect.reduce)) {
      reducing_.push_back({data, data, count, slot.dtype, fold_of(collect.reduce)});
      continue;
    }
    const auto bytes = std::span(gathered_bytes_).subspan(i * ranks, ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank)
      bytes[rank] = units_of(static_cast<int>(rank), collect) * count;
    gathering_.push_back(
        {data + std::accumulate(bytes.begin(), bytes.begin() + mailbox_.rank(), std::size_t{0}),
         data, bytes});
  }
  device_.order(Lane::collective, Lane::compute);
  if (!reducing_.empty()) communicator_.reduce(reducing_);
  if (!gathering_.empty()) communicator_.gather(gathering_);
}

}  // namespace tutti::detail
