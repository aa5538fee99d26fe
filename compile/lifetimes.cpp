#include "compile/lifetimes.hpp"

#include <algorithm>

namespace tutti::detail {
namespace {

// An input whose memory an elementwise step can write its result to, which keeps that in cache.
int input_to_overwrite(const Schedule& schedule, int at) {
  const Step& step = schedule.steps[at];
  const auto* fused = std::get_if<op::Fused>(&step.op);
  if (fused == nullptr || step.outputs.size() != 1) return -1;
  const auto buffer_of = [&](int input) { return schedule.slots[step.inputs[input]].buffer; };
  for (int input = 0; input < std::ssize(step.inputs); ++input) {
    const Buffer& buffer = schedule.buffers[buffer_of(input)];
    const auto is_view_of_it = [&](const op::Fused::Value& value) {
      const auto* load = std::get_if<op::Fused::Load>(&value.source);
      return load != nullptr && buffer_of(load->input) == buffer_of(input) &&
             load->view.index() != 0;
    };
    if (buffer.home == Home::workspace && buffer.last_step == at &&
        schedule.slots[step.inputs[input]].dtype == schedule.slots[step.outputs[0]].dtype &&
        std::ranges::none_of(fused->values, is_view_of_it)) {
      return buffer_of(input);
    }
  }
  return -1;
}

}  // namespace

void find_lifetimes(Schedule& schedule, bool overlaps) {
  const auto buffer_of = [&](int slot) -> Buffer& {
    return schedule.buffers[schedule.slots[slot].buffer];
  };
  for (Buffer& buffer : schedule.buffers)
    buffer.first_step = static_cast<int>(schedule.steps.size());
  const auto touch = [](Buffer& buffer, int first, int last) {
    buffer.first_step = std::min(buffer.first_step, first);
    buffer.last_step = std::max(buffer.last_step, last);
  };
  for (const Section& section : schedule.sections) {
    for (int at = section.begin; at < section.end; ++at) {
      const Step& step = schedule.steps[at];
      // What a pass reads from before it, builds up, or loads ahead must last through every piece.
      const auto touch_for_pass = [&](Buffer& buffer, bool whole) {
        whole&& section.is_pass ? touch(buffer, section.begin, section.end - 1)
                                : touch(buffer, at, at);
      };
      for (const int slot : step.inputs)
        touch_for_pass(buffer_of(slot), buffer_of(slot).first_step < section.begin);
      const bool ahead = overlaps && section.is_pass && step.kind == Step::Kind::load;
      for (const int slot : step.outputs) {
        touch_for_pass(buffer_of(slot),
                       ahead || step.kind == Step::Kind::fold || step.kind == Step::Kind::place);
        if (ahead) buffer_of(slot).copies = 2;
      }
    }
  }
  for (int at = 0; at < std::ssize(schedule.steps); ++at) {
    const int overwritten = input_to_overwrite(schedule, at);
    if (overwritten >= 0) buffer_of(schedule.steps[at].outputs[0]).overwrites = overwritten;
  }
}

}  // namespace tutti::detail
