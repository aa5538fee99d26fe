#include "worker/plan.hpp"

#include <algorithm>

#include "core/archive.hpp"
#include "core/interruption.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {
namespace {

using Elementwise = work::Elementwise;

// Shapes that change at every call must not make memory grow.
constexpr std::size_t most_plans = 128;

Work fold_work(ReduceOp reduce_op, DType dtype, std::int64_t count) {
  constexpr std::array fns{Fn::add, Fn::mul, Fn::maximum, Fn::minimum};
  const Elementwise::Apply apply{fns[static_cast<std::size_t>(reduce_op)], {0, 1, 0}};
  return Elementwise{{count},
                     2,
                     {{dtype, Elementwise::Load{0, 0, {1}}},
                      {dtype, Elementwise::Load{1, 0, {1}}},
                      {dtype, apply}},
                     {2}};
}

Work filled(DType dtype, std::int64_t count, ReduceOp with_identity_of) {
  return Elementwise{{count}, 0, {{dtype, identity(with_identity_of, dtype)}}, {0}};
}

class CompositeLaunch final : public Launch {
 public:
  CompositeLaunch(Device& device, const Composite& composite) : calls_(composite.calls) {
    for (const Work& work : composite.works) launches_.push_back(device.prepare(work));
  }

  void run(std::span<void* const> buffers) override {
    std::array<void*, Elementwise::most_buffers> parts{};
    for (const auto& call : calls_) {
      interruption_point();
      std::ranges::transform(call.buffers, parts.begin(), [&](Composite::Part part) {
        return static_cast<std::byte*>(buffers[part.buffer]) + part.offset;
      });
      launches_[call.work]->run(std::span(parts).first(call.buffers.size()));
    }
  }

 private:
  std::vector<Composite::Call> calls_;
  std::vector<std::unique_ptr<Launch>> launches_;
};

std::unique_ptr<Launch> prepare(Device& device, const Work& work) { return device.prepare(work); }

std::unique_ptr<Launch> prepare(Device& device, const Composite& composite) {
  return std::make_unique<CompositeLaunch>(device, composite);
}

// An array without elements may have any other extents, and a device's loops would go over them.
bool has_nothing_to_do(const Op& op, const Sizes& sizes) {
  const auto is_empty = [](const Sizes::Value& value) { return element_count(value.shape) == 0; };
  const bool checks_indices =
      (std::holds_alternative<op::Take>(op) || std::holds_alternative<op::ScatterAdd>(op)) &&
      !is_empty(sizes.in[1]);
  return !checks_indices && std::ranges::all_of(sizes.out, is_empty);
}

std::int64_t elements_per_row(const Schedule& schedule, int slot, Extents extents) {
  extents.set(Symbol::rows, 1);
  return element_count(schedule.shape_of(slot, extents));
}

}  // namespace

LoadedSchedule::LoadedSchedule(Bytes bytes, Device& device) : device_(device) {
  Reader({reinterpret_cast<const char*>(bytes.data), bytes.size})(schedule);
  for (const Step& step : schedule.steps) activities.push_back(Activity::pack(step.label));
  run_ends.resize(schedule.steps.size());
  for (const Section& section : schedule.sections) find_stretches(section);
  for (int id = 0; const Buffer& buffer : schedule.buffers) {
    if (buffer.kind == BufferKind::workspace && buffer.copies > 1) rotating.push_back(id);
    ++id;
  }
  routes_rows = std::ranges::any_of(schedule.steps, &Step::is<step::AllToAll>);
  for (const Array& constant : schedule.constants) {
    void* address = data_of(constant);
    if (!device.is_cpu()) {
      address = constant_memory_.emplace_back(device.allocate(bytes_of(constant))).get();
      device.copy(address, data_of(constant), bytes_of(constant), Direction::to_device,
                  Stream::compute);
    }
    constants.push_back(address);
  }
}

void LoadedSchedule::find_stretches(const Section& section) {
  std::vector<Stretch>& found = stretches.emplace_back();
  for (int at = section.begin; at < section.end; ++at) {
    const int time = schedule.steps[at].time;
    if (found.empty() || found.back().time != time) found.push_back({at, at, time});
    ++found.back().end;
  }
  const auto repeats = [](const Step& step) { return step.is<step::Compute>() && !step.expert; };
  for (const Stretch& stretch : found) {
    for (int at = stretch.begin, end = at; at < stretch.end; at = std::max(end, at + 1)) {
      for (end = at; end < stretch.end && repeats(schedule.steps[end]);) ++end;
      run_ends[at] = end;
    }
  }
}

BoundStep& LoadedSchedule::bound_for(Plan& plan, int step, std::int64_t rows_at_place,
                                     const command::Call& call) const {
  auto found = plan.at_places.find({step, rows_at_place});
  if (found != plan.at_places.end()) return found->second;
  Extents extents = call.extents;
  extents.set(schedule.steps[step].expert.route, rows_at_place);
  return plan.at_places[{step, rows_at_place}] = bind_work(schedule.steps[step], extents);
}

Plan& LoadedSchedule::plan_for(const command::Call& call) {
  call.fill(key_, device_.is_cpu());
  auto found = plans_.find(key_);
  if (found == plans_.end()) {
    if (plans_.size() >= most_plans) {
      plans_.erase(std::ranges::min_element(
          plans_, {}, [](const auto& entry) { return entry.second.last_used; }));
    }
    found = plans_.emplace(key_, make_plan(call)).first;
  }
  found->second.last_used = ++calls_;
  return found->second;
}

Plan LoadedSchedule::make_plan(const command::Call& call) const {
  Plan plan;
  Extents extents = call.extents;
  plan.layout = lay_out(schedule, extents, key_.copied);
  plan.counts.resize(schedule.views.size());
  for (const Step& step : schedule.steps) {
    if (step.is<step::AllToAll>() &&
        step.as<step::AllToAll>()->phase == step::AllToAll::Phase::route)
      plan.counts[step.inputs[0]] = schedule.shape_of(step.inputs[0], extents)[1];
    if (!step.is<step::Accumulate>() && !step.is<step::Gather>()) continue;
    const BufferView& micro_batch = schedule.views[step.inputs[0]];
    plan.counts[step.outputs[0]] = elements_per_row(schedule, step.inputs[0], extents) *
                                   (step.is<step::Gather>() ? size_of(micro_batch.dtype) : 1);
  }
  for (int slot = 0; slot < std::ssize(schedule.views); ++slot)
    plan.part_offsets.push_back(schedule.offset_of(slot, extents));
  const std::int64_t rows = extents[Symbol::rows];
  const bool uneven = rows * extents[Symbol::worker_micro_batches] != extents[Symbol::worker_rows];
  for (int smaller = 0; smaller <= uneven; ++smaller) {
    extents.set(Symbol::rows, rows - smaller);
    for (const Step& step : schedule.steps) {
      const bool always = step.is<step::Accumulate>() || step.is<step::AllToAll>();
      const bool needed =
          !step.per_micro_batch
              ? smaller == 0
              : always || (!step.expert && (rows > 0 || schedule.runs_without_rows));
      try {
        plan.steps[smaller].push_back(needed ? bind(step, extents, call) : BoundStep());
      } catch (...) {
        rethrow_for(step);
      }
    }
  }
  return plan;
}

BoundStep LoadedSchedule::bind_work(const Step& step, const Extents& extents) const {
  Sizes sizes{{}, {}, extents, step.label};
  for (const int slot : step.inputs)
    sizes.in.push_back({schedule.views[slot].dtype, schedule.shape_of(slot, extents)});
  for (const int slot : step.outputs)
    sizes.out.push_back({schedule.views[slot].dtype, schedule.shape_of(slot, extents)});
  BoundStep bound;
  if (step.is<step::UserKernel>()) {
    bound.kernel =
        std::make_unique<BoundKernel>(step.as<step::UserKernel>()->id, sizes, device_.is_cpu());
  } else if (const Op& op = step.as<step::Compute>()->op; has_nothing_to_do(op, sizes)) {
    bound.launch = prepare(device_, Composite());
  } else {
    bound.launch =
        std::visit([&](const auto& work) { return prepare(device_, work); }, work_of(op, sizes));
  }
  return bound;
}

// For an op::Route a row is one of the batch, and for the other two it is one that travels.
BoundStep LoadedSchedule::bind_route(const Step& step, const Extents& extents) const {
  const auto phase = step.as<step::AllToAll>()->phase;
  const bool retrieves = phase == step::AllToAll::Phase::retrieve;
  const int id = retrieves ? step.outputs[0] : step.inputs.back();
  const BufferView& slot = schedule.views[id];
  const Shape shape = schedule.shape_of(id, extents);
  BoundStep bound;
  bound.unit_bytes = phase == step::AllToAll::Phase::route
                         ? elements_per_row(schedule, id, extents) * size_of(slot.dtype)
                         : row_bytes(slot.dtype, shape);
  if (retrieves)
    bound.identity = device_.prepare(filled(slot.dtype, element_count(shape), ReduceOp::sum));
  return bound;
}

BoundStep LoadedSchedule::bind(const Step& step, const Extents& extents,
                               const command::Call& call) const {
  if (step.is<step::Compute>() || step.is<step::UserKernel>()) return bind_work(step, extents);
  if (step.is<step::AllToAll>()) return bind_route(step, extents);
  BoundStep bound;
  if (step.is<step::StartCollectives>() || step.is<step::WaitCollectives>()) return bound;
  if (step.is<step::SendRecv>()) {
    for (const auto* slots : {&step.inputs, &step.outputs}) {
      for (const int slot : *slots)
        bound.messages.push_back(
            byte_count(schedule.views[slot].dtype, schedule.shape_of(slot, extents)));
    }
    return bound;
  }

  const int id = step.is<step::Load>() ? step.outputs[0] : step.inputs[0];
  const BufferView& moved = schedule.views[id];
  const std::int64_t count = element_count(schedule.shape_of(id, extents));
  const std::int64_t per_row = elements_per_row(schedule, id, extents);
  bound.bytes = count * size_of(moved.dtype);
  bound.unit_bytes = per_row * size_of(moved.dtype);
  if (step.is<step::Accumulate>()) {
    const ReduceOp reduce_op = reduce_op_of(step.as<step::Accumulate>()->collective.reduce);
    const bool at_place = static_cast<bool>(step.expert);
    if (extents[Symbol::worker_micro_batches] > 1 || at_place)
      bound.launch = device_.prepare(fold_work(reduce_op, moved.dtype, count));
    if (extents[Symbol::worker_micro_batches] == 0 || at_place)
      bound.identity = device_.prepare(filled(moved.dtype, count, reduce_op));
  } else if (step.is<step::Load>() && !device_.is_cpu()) {
    const command::Source& source = call.sources[schedule.buffers[moved.buffer].index];
    if (source.handle.id != 0 && source.indices != nullptr) {
      // The master has checked the indices, and the variable's length is no part of the plan's key.
      const AroundAxis table{1, std::int64_t{1} << 56, per_row};
      bound.launch = device_.prepare(
          work::Take{{moved.dtype, DType::i64, table, extents[Symbol::rows], false, step.label}});
    }
  }
  return bound;
}

void rethrow_for(const Step& step) {
  try {
    throw;
  } catch (const Aborted&) {
    throw;
  } catch (...) {
    const std::string message = current_exception_message();
    // Not `fail`: a kernel's own message may have several lines.
    throw Error(message.starts_with(step.label) ? message : step.label + ": " + message);
  }
}

}  // namespace tutti::detail
