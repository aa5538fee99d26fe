#include "worker/plan.hpp"

#include <algorithm>

#include "core/archive.hpp"
#include "shmem/mailbox.hpp"

namespace tutti::detail {
namespace {

using Kind = Step::Kind;
using Elementwise = work::Elementwise;

// Shapes that change at every call must not make memory grow.
constexpr std::size_t most_plans = 128;

Work fold_work(Fold fold, DType dtype, std::int64_t count) {
  constexpr std::array fns{Fn::add, Fn::mul, Fn::maximum, Fn::minimum};
  const Elementwise::Apply apply{fns[static_cast<std::size_t>(fold)], {0, 1, 0}};
  return Elementwise{{count},
                     2,
                     {{dtype, Elementwise::Load{0, 0, {1}}},
                      {dtype, Elementwise::Load{1, 0, {1}}},
                      {dtype, apply}},
                     {2}};
}

class CompositeLaunch final : public Launch {
 public:
  CompositeLaunch(Device& device, const Composite& composite) : calls_(composite.calls) {
    for (const Work& work : composite.works) launches_.push_back(device.prepare(work));
  }

  void run(std::span<void* const> buffers) override {
    std::array<void*, Elementwise::most_buffers> parts{};
    for (const auto& call : calls_) {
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

std::int64_t elements_per_row(const Slot& slot, const Extents& extents) {
  return element_count(extents[replace_rows(slot.dims, 1)]);
}

}  // namespace

LoadedSchedule::LoadedSchedule(Bytes bytes, Device& device) : device_(device) {
  Reader({reinterpret_cast<const char*>(bytes.data), bytes.size})(schedule);
  for (const Step& step : schedule.steps) activities.push_back(Activity::pack(step.label));
  run_ends.resize(schedule.steps.size());
  for (const Section& section : schedule.sections) {
    for (int at = section.begin, end = at; at < section.end; at = std::max(end, at + 1)) {
      for (end = at; end < section.end && schedule.steps[end].kind == Kind::compute;) ++end;
      run_ends[at] = end;
    }
  }
  for (const Array& constant : schedule.constants) {
    void* address = data_of(constant);
    if (!device.is_host()) {
      address = constant_memory_.emplace_back(device.allocate(bytes_of(constant))).get();
      device.copy(address, data_of(constant), bytes_of(constant), Direction::to_device,
                  Lane::compute);
    }
    constants.push_back(address);
  }
}

Plan& LoadedSchedule::plan_for(const command::Call& call) {
  key_.first = call.extents;
  key_.second.clear();
  for (const auto& source : call.sources)
    key_.second.push_back(source.needs_copy(device_.is_host()));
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
  plan.layout = lay_out(schedule, extents, key_.second);
  plan.counts.resize(schedule.slots.size());
  for (const Step& step : schedule.steps) {
    if (step.kind != Kind::fold && step.kind != Kind::place) continue;
    const Slot& piece = schedule.slots[step.inputs[0]];
    plan.counts[step.outputs[0]] =
        elements_per_row(piece, extents) * (step.kind == Kind::place ? size_of(piece.dtype) : 1);
  }
  const std::int64_t rows = extents[Name::rows];
  const bool uneven = rows * extents[Name::worker_pieces] != extents[Name::worker_rows];
  for (int smaller = 0; smaller <= uneven; ++smaller) {
    extents.set(Name::rows, rows - smaller);
    for (const Step& step : schedule.steps) {
      const bool needed = step.per_piece
                              ? rows > 0 || schedule.runs_without_rows || step.kind == Kind::fold
                              : smaller == 0;
      try {
        plan.steps[smaller].push_back(needed ? bind(step, extents, call) : BoundStep());
      } catch (...) {
        rethrow_for(step);
      }
    }
  }
  return plan;
}

BoundStep LoadedSchedule::bind(const Step& step, const Extents& extents,
                               const command::Call& call) const {
  BoundStep bound;
  if (step.kind == Kind::exchange || step.kind == Kind::join) return bound;
  Sizes sizes{{}, {}, extents, step.label};
  for (const int slot : step.inputs)
    sizes.in.push_back({schedule.slots[slot].dtype, extents[schedule.slots[slot].dims]});
  for (const int slot : step.outputs)
    sizes.out.push_back({schedule.slots[slot].dtype, extents[schedule.slots[slot].dims]});
  if (step.kind == Kind::compute) {
    bound.launch = std::visit([&](const auto& work) { return prepare(device_, work); },
                              work_of(step.op, sizes));
    return bound;
  }
  if (step.kind == Kind::kernel) {
    bound.kernel = std::make_unique<BoundKernel>(std::get<op::UserKernel>(step.op).id, sizes,
                                                 device_.is_host());
    return bound;
  }

  const Slot& moved = schedule.slots[step.kind == Kind::load ? step.outputs[0] : step.inputs[0]];
  const std::int64_t count = element_count(extents[moved.dims]);
  const std::int64_t per_row = elements_per_row(moved, extents);
  bound.bytes = count * size_of(moved.dtype);
  bound.unit_bytes = per_row * size_of(moved.dtype);
  if (step.kind == Kind::fold) {
    const Fold fold = fold_of(std::get<op::Collect>(step.op).reduce);
    if (extents[Name::worker_pieces] > 1)
      bound.launch = device_.prepare(fold_work(fold, moved.dtype, count));
    if (extents[Name::worker_pieces] == 0) {
      bound.identity = device_.prepare(
          Elementwise{{count}, 0, {{moved.dtype, identity(fold, moved.dtype)}}, {0}});
    }
  } else if (step.kind == Kind::load && !device_.is_host()) {
    const command::Source& source = call.sources[schedule.buffers[moved.buffer].index];
    if (source.slab.id != 0 && source.indices != nullptr) {
      // The master has checked the indices, and the variable's length is no part of the plan's key.
      const AroundAxis table{1, std::int64_t{1} << 56, per_row};
      bound.launch = device_.prepare(
          work::Take{{moved.dtype, DType::i64, table, extents[Name::rows], false, step.label}});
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
    fail(message.starts_with(step.label) ? "" : step.label + ": ", message);
  }
}

}  // namespace tutti::detail
