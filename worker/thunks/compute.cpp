// The thunk that runs an op on the device, and the shapes from which every thunk is made.
#include <algorithm>

#include "core/interruption.hpp"
#include "worker/run/call_frame.hpp"

namespace tutti::detail {
std::size_t StepShapes::bytes_per_row(int view) const {
  Extents one_row = extents;
  one_row.set(Symbol::rows, 1);
  return byte_count(dtype(view), schedule.shape_of(view, one_row));
}

std::shared_ptr<Launch> StepShapes::prepare_identity(int view, ReduceOp reduce_op) const {
  const work::Elementwise::Value value{dtype(view), identity(reduce_op, dtype(view))};
  return device.prepare(work::Elementwise{{element_count(shape(view))}, 0, {value}, {0}});
}

namespace {

Computation make_launches(const WorkList& list, Device& device) {
  std::vector<std::shared_ptr<Launch>> launches;
  launches.reserve(list.works.size());
  for (const Work& work : list.works) launches.push_back(device.prepare(work));
  return [calls = list.calls, launches](std::span<void* const> buffers, Backend& /*backend*/) {
    std::array<void*, work::Elementwise::most_buffers> parts{};
    for (const auto& call : calls) {
      interruption_point();
      std::ranges::transform(call.buffers, parts.begin(), [&](WorkList::Part part) {
        return static_cast<std::byte*>(buffers[part.buffer]) + part.offset;
      });
      launches[call.work]->run(std::span(parts).first(call.buffers.size()));
    }
  };
}

Thunk thunk_of(Computation computation) {
  return [computation = std::move(computation)](const Step& step, CallFrame& frame) {
    computation(frame.buffers_of(step), frame.backend);
  };
}

}  // namespace

Thunk make_thunk(const step::Compute& compute, const StepShapes& shapes) {
  return thunk_of(make_computation(compute, shapes));
}

Thunk make_joined_thunk(std::span<const Step> steps, const StepShapes& shapes) {
  if (steps.empty()) return [](const Step& /*step*/, CallFrame& /*frame*/) {};
  std::vector<work::Elementwise> works;
  for (const Step& step : steps) {
    works.push_back(std::get<work::Elementwise>(
        step.computes<op::Fused>()->work(sizes_of(shapes.schedule, step, shapes.extents))));
  }
  return [steps, launch = std::shared_ptr(shapes.device.prepare_together(works))](
             const Step& /*first*/, CallFrame& frame) { launch->run(frame.buffers_of(steps)); };
}

Thunk make_thunk(const step::Scan& scan, const StepShapes& shapes) {
  return thunk_of(make_computation(scan, shapes));
}

Computation make_computation(const step::Compute& compute, const StepShapes& shapes) {
  const Sizes sizes = shapes.sizes();
  if (has_no_work(shapes.step, sizes))
    return [](std::span<void* const> /*buffers*/, Backend& /*backend*/) {};

  const auto work = work_of(compute.op, sizes);
  if (const auto* list = std::get_if<WorkList>(&work)) return make_launches(*list, shapes.device);
  if (needs_cpu(shapes.step) && !shapes.device.is_cpu())
    return make_cpu_offload(std::get<Work>(work), sizes);
  const std::shared_ptr<Launch> launch = shapes.device.prepare(std::get<Work>(work));
  return [launch](std::span<void* const> buffers, Backend& /*backend*/) { launch->run(buffers); };
}

}  // namespace tutti::detail
