#include "compile/schedule/lifetimes.hpp"

#include <algorithm>
#include <unordered_map>

namespace tutti::detail {
namespace {

// Whether a value is needed after the first output has been computed.
bool outlasts_first_output(const op::Fused& fused, int value) {
  const auto reads_it = [&](const op::Fused::Value& later) {
    const auto* apply = std::get_if<op::Fused::Apply>(&later.source);
    return apply != nullptr &&
           std::count(apply->arguments.begin(), apply->arguments.begin() + info(apply->fn).arity,
                      value) > 0;
  };
  return std::ranges::count(std::span(fused.outputs).subspan(1), value, &op::Fused::Output::value) >
             0 ||
         std::any_of(fused.values.begin() + fused.outputs[0].value + 1, fused.values.end(),
                     reads_it);
}

// The buffer of an input that an elementwise step may overwrite with its first output, or -1. That
// saves memory, and keeps the output in cache. The input must die at this step, and each of its
// elements must be read only to compute the same element of that output.
int input_to_overwrite(const Schedule& schedule, int at) {
  const Step& step = schedule.steps[at];
  const auto* fused = step.computes<op::Fused>();
  if (fused == nullptr || step.joins || fused->form == op::Fused::Form::rows ||
      fused->reduced_outputs == std::ssize(step.outputs))
    return -1;
  const auto buffer_of = [&](int input) { return schedule.views[step.inputs[input]].buffer; };
  for (int input = 0; input < std::ssize(step.inputs); ++input) {
    const Buffer& buffer = schedule.buffers[buffer_of(input)];
    const auto forbids = [&](const op::Fused::Value& value) {
      const auto* load = std::get_if<op::Fused::Load>(&value.source);
      return load != nullptr && buffer_of(load->input) == buffer_of(input) &&
             (!load->is_dense ||
              outlasts_first_output(*fused, static_cast<int>(&value - fused->values.data())));
    };
    if (buffer.kind == BufferKind::workspace && buffer.last_step == at &&
        schedule.views[step.inputs[input]].dtype == schedule.views[step.outputs[0]].dtype &&
        std::ranges::none_of(fused->values, forbids)) {
      return buffer_of(input);
    }
  }
  return -1;
}

}  // namespace

void find_lifetimes(Schedule& schedule, bool overlaps) {
  const auto buffer_of = [&](int view) -> Buffer& {
    return schedule.buffers[schedule.views[view].buffer];
  };
  for (Buffer& buffer : schedule.buffers)
    buffer.first_step = static_cast<int>(schedule.steps.size());
  for (Section& section : schedule.sections) {
    section.prefetches = overlaps && section.is_loop &&
                         schedule.steps[section.begin].time == schedule.steps[section.end - 1].time;
    const auto touch = [&](Buffer& buffer, int at, bool throughout) {
      throughout = throughout && section.is_loop;
      buffer.first_step = std::min(buffer.first_step, throughout ? section.begin : at);
      buffer.last_step = std::max(buffer.last_step, throughout ? section.end - 1 : at);
    };
    // In a loop, some buffers must last through all its iterations: those that were written before
    // it, that it accumulates into or prefetches, and those that are read at a later time than they
    // are written. Other micro-batches run in between then, and each needs a copy of its own.
    std::unordered_map<const Buffer*, int> written;  // The time at which this section does so.
    for (int at = section.begin; at < section.end; ++at) {
      const Step& step = schedule.steps[at];
      // Steps that share a launch all run at once.
      const std::span joined = step.joins ? std::span<const Step>() : schedule.joined_steps(at);
      for (std::size_t i = 0; joined.size() > 1 && i < joined.size(); ++i) {
        for (const int view : joined[i].outputs) touch(buffer_of(view), at, false);
        for (const int view : joined[i].inputs)
          touch(buffer_of(view), at + static_cast<int>(joined.size()) - 1, false);
      }
      for (const int view : step.inputs) {
        Buffer& buffer = buffer_of(view);
        const auto found = written.find(&buffer);
        const int age = found == written.end() ? 0 : step.time - found->second;
        touch(buffer, at, found == written.end() || age > 0);
        buffer.copies = std::max(buffer.copies, age / Step::period + 1);
      }
      const bool ahead = section.prefetches && step.is<step::Load>();
      for (const int view : step.outputs) {
        touch(buffer_of(view), at, ahead || step.is<step::Accumulate>() || step.is<step::Gather>());
        written.emplace(&buffer_of(view), step.time);
        if (ahead) buffer_of(view).copies = 2;
      }
    }
  }
  for (int at = 0; at < std::ssize(schedule.steps); ++at) {
    const int overwritten = input_to_overwrite(schedule, at);
    if (overwritten >= 0) buffer_of(schedule.steps[at].outputs[0]).overwrites = overwritten;
  }
}

}  // namespace tutti::detail
