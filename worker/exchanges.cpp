// The steps of a call that bring micro-batches and ranks together.
#include <numeric>

#include "worker/executor.hpp"

namespace tutti::detail {

void Executor::reduce_op(const Step& step, BoundStep& bound) {
  const std::array<void*, 3> buffers{address(step.outputs[0]), address(step.inputs[0]),
                                     address(step.outputs[0])};
  const bool no_term =
      step.expert ? rows_at(step.expert) == 0
                  : rows_ == 0 && step.as<step::Accumulate>()->collective.per != Level::team;
  if (no_term) {
    if (!step.per_micro_batch || micro_batch_.index == 0)
      bound.identity->run(std::span(buffers).first(1));
  } else if (step.per_micro_batch && micro_batch_.index > 0) {
    bound.launch->run(buffers);
  } else if (buffers[0] != buffers[1]) {
    device_.copy(buffers[0], buffers[1], bound.bytes, Direction::on_device, Stream::compute);
  }
}

// How many rows, or else micro-batches, a replica gives to a gathered value.
std::int64_t Executor::units_of(int replica, const op::Collective& collect) const {
  const std::int64_t rows = call_->rows[replica];
  if (collect.reduce == Reduce::gather)
    return collect.by_rows ? rows : std::min(rows, call_->slices);
  return replica != 0 && collect.scope == Level::team ? 0 : collect.by_rows ? rows : 1;
}

void Executor::place(const Step& step, const BoundStep& bound) {
  const auto& collect = step.as<step::Gather>()->collective;
  if (units_of(replica_, collect) == 0) return;
  std::int64_t before = collect.by_rows ? micro_batch_.rows.first : micro_batch_.index;
  for (int replica = 0; collect.scope == Level::team && replica < replica_; ++replica)
    before += units_of(replica, collect);
  const bool to_result =
      schedule_->buffers[schedule_->views[step.outputs[0]].buffer].kind == BufferKind::result;
  device_.copy(address(step.outputs[0]) + static_cast<std::size_t>(before) * bound.unit_bytes,
               address(step.inputs[0]), bound.bytes,
               to_result ? Direction::to_cpu : Direction::on_device, Stream::compute);
}

void Executor::exchange(const Step& step) {
  const std::size_t ranks = call_->rows.size();
  if (ranks == 1) return;
  reducing_.clear();
  gathering_.clear();
  gathered_bytes_.resize(step.outputs.size() * ranks);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const auto& [collect, compressible] = step.as<step::StartCollectives>()->items[i];
    const BufferView& slot = schedule_->views[step.outputs[i]];
    std::byte* data = address(step.outputs[i]);
    const std::int64_t count = plan_->counts[step.outputs[i]];
    if (reduces(collect.reduce)) {
      reducing_.push_back({data, data, count, slot.dtype, reduce_op_of(collect.reduce)});
      reducing_.back().gradient = compressible;
      if (collect.only_part) reducing_.back().part = shard_of(count, call_->extents);
      continue;
    }
    const auto bytes = std::span(gathered_bytes_).subspan(i * ranks, ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank)
      bytes[rank] = units_of(static_cast<int>(rank), collect) * count;
    gathering_.push_back(
        {data + std::accumulate(bytes.begin(), bytes.begin() + replica_, std::size_t{0}), data,
         bytes});
  }
  device_.order(Stream::collective, Stream::compute);
  const Group stage{team_.stage_of(mailbox_.rank()), team_.stages, team_.replicas};
  if (!reducing_.empty()) communicator_.start_reduce(reducing_, stage);
  if (!gathering_.empty()) communicator_.gather(gathering_, stage);
}

void Executor::queue_transfer(const Step& step, const BoundStep& bound) {
  std::size_t i = 0;
  for (const int slot : step.inputs) {
    sends_.push_back({step.as<step::SendRecv>()->send_to[i], address(slot), bound.messages[i]});
    ++i;
  }
  for (const int slot : step.outputs) {
    receives_.push_back({step.as<step::SendRecv>()->receive_from[i - step.inputs.size()],
                         address(slot), bound.messages[i]});
    ++i;
  }
}

void Executor::finish_transfers() {
  if (sends_.empty() && receives_.empty()) return;
  device_.order(Stream::collective, Stream::compute);
  communicator_.transfer(sends_, receives_);
  device_.order(Stream::compute, Stream::collective);
  if (observer_ != nullptr && observer_->needs_results()) wait_();
  sends_.clear();
  receives_.clear();
}

void Executor::route(int at) {
  const Step& step = schedule_->steps[at];
  const step::AllToAll& route = *step.as<step::AllToAll>();
  const std::size_t row_bytes = plan_->steps[0][at].unit_bytes;
  Tally& tally = tally_of(route.route);
  add_buffers(step, buffers_);
  const std::span buffers(buffers_);
  if (route.phase == step::AllToAll::Phase::route) {
    tally.places = route.experts;
    tally.entries =
        micro_batch_.rows.count * static_cast<std::int64_t>(row_bytes / sizeof(std::int64_t));
    tally.most_rows = call_->extents[route.route];
    router_.route(tally, plan_->counts[step.inputs[0]], buffers);
  } else if (route.phase == step::AllToAll::Phase::dispatch) {
    router_.dispatch(tally, buffers[1], buffers.subspan(2), row_bytes);
  } else {
    if (router_.drops_rows(tally)) bound(at, micro_batch_).identity->run(buffers.last(1));
    router_.retrieve(tally, buffers.back(), buffers.subspan(1, buffers.size() - 2), row_bytes);
  }
}

}  // namespace tutti::detail
