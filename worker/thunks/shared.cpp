#include "worker/thunks/shared.hpp"

#include "core/interruption.hpp"
#include "worker/thunks/load.hpp"

namespace tutti::detail {
namespace {

using Action = SharedPlan::Action;

// Copies these rows of a source, which are counted from the start of the host's share.
void copy_source_rows(const CallFrame& frame, int index, Share rows, std::size_t row_bytes,
                      std::byte* to) {
  const auto copy = [&](const command::Source& source, Share own) {
    const std::byte* from = source.handle.bytes.data + source.offset;
    if (source.indices == nullptr) {
      copy_bytes(to, from + own.first * row_bytes, own.count * row_bytes);
    } else {
      pick_rows(to, from, std::span(source.indices + own.first, own.count), row_bytes);
    }
    to += own.count * row_bytes;
  };
  const command::Source& source = frame.call->sources[index];
  if (!source.in_parts) return copy(source, rows);
  for (const command::SourcePart& part : frame.call->parts) {
    if (part.source != index || rows.count == 0) continue;
    const std::int64_t taken = std::clamp<std::int64_t>(part.count - rows.first, 0, rows.count);
    if (taken > 0) copy(part.rows, {rows.first, taken});
    rows = {std::max<std::int64_t>(rows.first - part.count, 0), rows.count - taken};
  }
}

class SharedThunk {
 public:
  SharedThunk(std::vector<Action> actions, const SharedLaunches& launches, const StepShapes& shapes)
      : actions_(std::move(actions)), launches_(launches) {
    const Step& step = shapes.step;
    if (step.is<step::Load, step::Gather>())
      row_bytes_ = shapes.bytes_per_row(step.is<step::Load>() ? step.outputs[0] : step.inputs[0]);
    if (std::ranges::count(actions_, Action::Kind::alone, &Action::kind) > 0)
      alone_ = std::visit([&](const auto& kind) { return make_thunk(kind, shapes); }, step.kind);
  }

  void operator()(const Step& step, CallFrame& frame) {
    if (step.is<step::Load>()) LoadThunk{row_bytes_}.set_address(step, frame);
    const bool is_first = !step.per_micro_batch || frame.micro_batch.index == 0;
    for (const Action& action : actions_) {
      switch (action.kind) {
        case Action::Kind::barrier: frame.backend.mailbox.barrier(frame.call->sharing.ranks); break;
        case Action::Kind::load: load(step, frame, action.work); break;
        case Action::Kind::alone: alone_(step, frame); break;
        case Action::Kind::launch_gathered:
          launch(action, frame,
                 gather_offset(step.as<step::Gather>()->collective, frame, row_bytes_));
          break;
        default:
          if (action.kind != (is_first ? Action::Kind::launch_later : Action::Kind::launch_first))
            launch(action, frame, 0);
      }
    }
  }

 private:
  void load(const Step& step, CallFrame& frame, int parts) const {
    const Share all = frame.micro_batch.rows;
    const Share own = share_of(all.count, parts, frame.backend.mailbox.local_rank());
    copy_source_rows(frame, frame.schedule->buffer_of(step.outputs[0]).index,
                     {all.first + own.first, own.count}, row_bytes_,
                     frame.address(step.outputs[0]) + own.first * row_bytes_);
  }

  void launch(const Action& action, const CallFrame& frame, std::size_t output_shift) {
    interruption_point();
    addresses_.clear();
    for (const auto& [buffer, offset] : action.buffers) {
      std::byte* base = buffer >= 0
                            ? frame.addresses[buffer]
                            : frame.workspace + (buffer == Partition::partials ? launches_.partials
                                                                               : launches_.staging);
      addresses_.push_back(base + offset +
                           (addresses_.size() + 1 == action.buffers.size() ? output_shift : 0));
    }
    launches_.launches[action.work]->run(addresses_);
  }

  std::vector<Action> actions_;
  const SharedLaunches& launches_;
  std::size_t row_bytes_ = 0;
  Thunk alone_;
  std::vector<void*> addresses_;
};

}  // namespace

Thunk make_shared_thunk(std::vector<Action> actions, const SharedLaunches& launches,
                        const StepShapes& shapes) {
  return SharedThunk(std::move(actions), launches, shapes);
}

}  // namespace tutti::detail
