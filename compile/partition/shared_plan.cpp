#include "compile/partition/shared_plan.hpp"

#include <algorithm>
#include <cmath>

#include "compile/partition/hazards.hpp"
#include "compile/schedule/step_work.hpp"
#include "core/ranges.hpp"

namespace tutti::detail {
namespace {

using Action = SharedPlan::Action;
using Kind = Action::Kind;
using Parts = std::vector<WorkList::Part>;

constexpr std::size_t most_launches = 100'000;  // Of one step: a scan is planned step by step.
constexpr std::size_t spare_partial_bytes = 4 << 20;
constexpr std::size_t least_load_bytes = 4 << 10;  // For each rank.
constexpr int workspace_memory = -1;
constexpr int partial_memory = -2;

std::size_t bytes_of_view(const Schedule& schedule, int view, const Extents& extents) {
  return byte_count(schedule.views[view].dtype, schedule.shape_of(view, extents));
}

double cost_alone(const Schedule& schedule, const Step& step, const Extents& extents) {
  if (step.computes<op::ReplaceRows>()) return 0;  // It is small beside computing those rows.
  const WorkList list = launches_of(schedule, step, extents, most_launches).value_or(WorkList());
  const auto costs =
      map_to_vector(list.works, [](const Work& work) { return Partition(work, {1, 1, 1}).cost(); });
  double cost = 0;
  for (const WorkList::Call& call : list.calls) cost += costs[call.work];
  return cost;
}

class Planner {
 public:
  Planner(const Schedule& schedule, const Extents& extents, const std::vector<bool>& copied,
          Sharing sharing, int rank)
      : schedule_(schedule), extents_(extents), copied_(copied), sharing_(sharing), rank_(rank) {
    plan_.layout = lay_out(schedule, extents, copied);
  }

  SharedPlan run() {
    const std::int64_t rows = extents_[Symbol::rows];
    const std::int64_t micro_batches = extents_[Symbol::worker_micro_batches];
    const bool uneven = rows * micro_batches != extents_[Symbol::worker_rows];
    for (int smaller = 0; smaller <= uneven; ++smaller) {
      extents_.set(Symbol::rows, rows - smaller);
      plan_.steps[smaller].resize(schedule_.steps.size());
      for (const Section& section : schedule_.sections) {
        if (smaller == 1 && !section.is_loop) continue;
        if (section.commits) {
          // It needs no barriers, and the ranks share it evenly.
          for (int at = section.begin; at < section.end; ++at)
            plan_.cost +=
                cost_alone(schedule_, schedule_.steps[at], extents_) / sharing_.common_ranks;
          continue;
        }
        weight_ = smaller == 1 ? 0 : section.is_loop ? static_cast<double>(micro_batches) : 1;
        plan_section(section, plan_.steps[smaller]);
      }
    }
    return std::move(plan_);
  }

 private:
  // A Work with its Partition. A list's calls of one Work share this.
  struct Split {
    Split(Work whole, int ranks, bool finest, bool may_be_partial = true)
        : work(std::move(whole)), partition(Partition::best(work, ranks, finest, may_be_partial)) {
      for (Partition::Access& access : partition.accesses()) {
        accesses.push_back(
            {access.buffer, access.writes,
             std::make_shared<const std::vector<ByteRange>>(std::move(access.by_part))});
      }
      if (auto sum = partition.reduction())
        reduction = std::make_shared<Split>(std::move(*sum), ranks, finest, false);
    }
    Split(const Split&) = delete;

    struct Access {
      int buffer;
      bool writes;
      std::shared_ptr<const std::vector<ByteRange>> by_part;
    };
    Work work;
    Partition partition;
    std::vector<Access> accesses;
    std::shared_ptr<Split> reduction;
    std::optional<std::vector<WorkList::Call>> own;  // This rank's launches, once they are made.
  };
  // The reduction of partial results waits for the next barrier, which so serves several.
  struct Deferred {
    std::shared_ptr<Split> split;
    Parts buffers;
    std::vector<Touch> touches;
  };

  void plan_section(const Section& section, std::vector<std::vector<Action>>& actions) {
    for (int at = section.begin; at < section.end; ++at) {
      actions_ = &actions[at];
      if (sharing_.lockstep) barrier();
      plan_step(schedule_.steps[at]);
      if (sharing_.lockstep) drain(true);
    }
    // A loop's next round, and the next section, start afresh. The master awaits the call's end.
    const bool is_last = &section == &schedule_.sections.back() || (&section + 1)->commits;
    drain(section.is_loop || !is_last);
    hazards_.clear();
  }

  void drain(bool ends_with_barrier) {
    while (!deferred_.empty() || (ends_with_barrier && !hazards_.empty())) barrier();
  }

  void plan_step(const Step& step) {
    ranks_ = step.per_micro_batch ? sharing_.ranks : sharing_.common_ranks;
    if (step.is<step::Load>()) return plan_load(step);
    if (step.is<step::StartCollectives, step::WaitCollectives>())
      return sharing_.has_peers ? plan_alone(step.outputs) : void();
    if (step.is<step::Accumulate, step::Gather>()) return plan_combine(step);
    // A result of the master's may lie in its private memory.
    if (schedule_.buffer_of(step.outputs[0]).kind == BufferKind::result)
      return plan_alone(step.inputs);
    auto list = launches_of(schedule_, step, extents_, most_launches);
    if (!list) return void(plan_.cost = HUGE_VAL);
    std::vector<std::shared_ptr<Split>> splits;
    splits.reserve(list->works.size());
    for (Work& work : list->works) splits.push_back(split_of(std::move(work)));
    for (WorkList::Call& call : list->calls) {
      for (WorkList::Part& part : call.buffers) part.buffer = buffer_of(step.view(part.buffer));
      add(Kind::launch, *splits[call.work], call.buffers);
    }
  }

  void plan_load(const Step& step) {
    const int buffer = buffer_of(step.outputs[0]);
    const std::size_t bytes = bytes_of_view(schedule_, step.outputs[0], extents_);
    if (!copied_[schedule_.buffers[buffer].index] || bytes == 0) return;
    const std::int64_t rows = extents_[Symbol::rows];
    const auto worth =
        static_cast<std::int64_t>(sharing_.finest ? bytes : bytes / least_load_bytes + 1);
    const auto parts = static_cast<int>(std::min({worth, rows, std::int64_t{ranks_}}));
    std::vector<ByteRange> ranges;
    ranges.reserve(parts);
    for (int part = 0; part < parts; ++part) {
      const auto [first, count] = share_of(rows, parts, part);
      ranges.push_back({first * (bytes / rows), (first + count) * (bytes / rows)});
    }
    await({writing(buffer, std::move(ranges))});
    if (rank_ >= 0 && rank_ < parts) actions_->push_back({Kind::load, parts});
  }

  // A step that rank 0 runs alone, on these views.
  void plan_alone(const std::vector<int>& views) {
    std::vector<Touch> touches;
    touches.reserve(views.size());
    for (const int view : views)
      touches.push_back(writing(buffer_of(view), {{0, bytes_of_view(schedule_, view, extents_)}}));
    await(touches);
    if (rank_ == 0) actions_->push_back({Kind::alone});
  }

  void plan_combine(const Step& step) {
    const int view = step.inputs[0];
    const DType dtype = schedule_.views[view].dtype;
    const std::int64_t count = element_count(schedule_.shape_of(view, extents_));
    const WorkList::Part term{buffer_of(view), 0};
    const WorkList::Part total{buffer_of(step.outputs[0]), 0};
    if (count == 0 || term.buffer == total.buffer) return;
    if (step.is<step::Gather>()) {
      // Where this micro-batch's part lies is not known yet, so any rank may write anywhere.
      const ByteRange all{0, bytes_of_view(schedule_, step.outputs[0], extents_)};
      const auto copy = split_of(copy_work(dtype, count));
      copy->accesses.back().by_part =
          std::make_shared<const std::vector<ByteRange>>(copy->partition.parts(), all);
      return add(Kind::launch_gathered, *copy, {term, total});
    }
    add(Kind::launch_first, *split_of(copy_work(dtype, count)), {term, total});
    if (!step.per_micro_batch || extents_[Symbol::worker_micro_batches] == 1) return;
    const ReduceOp reduce_op = reduce_op_of(step.as<step::Accumulate>()->collective.reduce);
    add(Kind::launch_later, *split_of(reduce_work(dtype, count, reduce_op)), {total, term, total});
  }

  int buffer_of(int view) const { return schedule_.views[view].buffer; }
  std::shared_ptr<Split> split_of(Work work) const {
    return std::make_shared<Split>(std::move(work), ranks_, sharing_.finest);
  }

  // Nothing for a buffer that no step writes.
  std::optional<Touch> touch_of(WorkList::Part place, bool writes,
                                std::shared_ptr<const std::vector<ByteRange>> ranges) const {
    if (place.buffer == Partition::partials)
      return Touch(partial_memory, place.offset, writes, std::move(ranges));
    if (plan_.layout.sizes[place.buffer] > 0)
      return Touch(workspace_memory, plan_.layout.offsets[place.buffer] + place.offset, writes,
                   std::move(ranges));
    const BufferKind kind = schedule_.buffers[place.buffer].kind;
    if (kind != BufferKind::update && kind != BufferKind::result && !writes) return std::nullopt;
    return Touch(place.buffer, place.offset, writes, std::move(ranges));
  }
  Touch writing(int buffer, std::vector<ByteRange> ranges) const {
    return *touch_of({buffer, 0}, true,
                     std::make_shared<const std::vector<ByteRange>>(std::move(ranges)));
  }
  std::vector<Touch> touches_of(const Split& split, const Parts& buffers,
                                WorkList::Part partials) const {
    std::vector<Touch> touches;
    for (const auto& [buffer, writes, by_part] : split.accesses) {
      if (auto touch =
              touch_of(buffer == Partition::partials ? partials : buffers[buffer], writes, by_part))
        touches.push_back(std::move(*touch));
    }
    return touches;
  }

  // Puts in the barriers that these touches need.
  void await(const std::vector<Touch>& touches) {
    const auto meets = [&](const Touch& waiting) {
      return std::ranges::any_of(touches,
                                 [&](const Touch& next) { return next.overlaps(waiting); });
    };
    while (hazards_.conflicts_with(touches) ||
           std::ranges::any_of(deferred_, [&](const Deferred& reduction) {
             return std::ranges::any_of(reduction.touches, meets);
           }))
      barrier();
    hazards_.add(touches);
  }

  void barrier() {
    if (sharing_.ranks > 1 && rank_ >= 0) actions_->push_back({Kind::barrier});
    plan_.cost += weight_ * barrier_cost(sharing_.ranks);
    hazards_.clear();
    read_partials_ = std::exchange(written_partials_, {});
    for (const Deferred& reduction : std::exchange(deferred_, {})) {
      hazards_.add(reduction.touches);
      emit(Kind::launch, *reduction.split, reduction.buffers, {});
    }
  }

  void add(Kind kind, Split& split, const Parts& buffers) {
    const WorkList::Part partials{Partition::partials, place_partials(split.partition)};
    std::vector<Touch> touches = touches_of(split, buffers, partials);
    if (!split.reduction) {
      await(touches);
      return emit(kind, split, buffers, partials);
    }
    // No earlier reduction may still be waiting to write where this one will.
    const auto results = std::span(buffers).subspan(split.partition.first_reduced());
    std::vector<Deferred> reductions;
    for (WorkList::Part terms = partials; const WorkList::Part result : results) {
      const Parts operands{terms, result};
      reductions.push_back({split.reduction, operands, touches_of(*split.reduction, operands, {})});
      touches.push_back(reductions.back().touches.back());
      touches.back().writes = false;
      terms.offset += split.partition.partial_bytes() / results.size();
    }
    await(touches);
    emit(kind, split, buffers, partials);
    std::ranges::move(reductions, std::back_inserter(deferred_));
    written_partials_.push_back(
        {partials.offset, partials.offset + split.partition.partial_bytes()});
  }

  // Returns the lowest offset at which partial results meet none that are in use, and so cost no
  // barrier. If that would take too much memory, it is 0.
  std::size_t place_partials(const Partition& partition) {
    const std::size_t bytes = partition.partial_bytes();
    if (bytes == 0) return 0;
    std::vector<ByteRange> in_use = read_partials_;
    std::ranges::copy(written_partials_, std::back_inserter(in_use));
    std::ranges::sort(in_use, {}, &ByteRange::begin);
    std::size_t offset = 0;
    for (const ByteRange& taken : in_use) {
      if (taken.begin < offset + bytes) offset = std::max(offset, round_up(taken.end, alignment));
    }
    if (offset + bytes > std::max(plan_.partial_bytes, bytes) + spare_partial_bytes) offset = 0;
    plan_.partial_bytes = std::max(plan_.partial_bytes, round_up(offset + bytes, alignment));
    return offset;
  }

  // Adds this rank's launches for its part, if it has one.
  void emit(Kind kind, Split& split, const Parts& buffers, WorkList::Part partials) {
    plan_.cost += weight_ * split.partition.cost();
    plan_.staging_bytes = std::max(plan_.staging_bytes, split.partition.staging_bytes());
    if (rank_ < 0 || rank_ >= split.partition.parts()) return;
    if (!split.own) {
      WorkList list = split.partition.launches(rank_);
      for (WorkList::Call& call : list.calls) call.work += static_cast<int>(plan_.works.size());
      std::ranges::move(list.works, std::back_inserter(plan_.works));
      split.own = std::move(list.calls);
    }
    for (const WorkList::Call& call : *split.own) {
      for (WorkList::Part& part :
           actions_->emplace_back(Action{kind, call.work, call.buffers}).buffers) {
        if (part.buffer == Partition::staging) continue;
        const WorkList::Part place =
            part.buffer == Partition::partials ? partials : buffers[part.buffer];
        part = {place.buffer, place.offset + part.offset};
      }
    }
  }

  const Schedule& schedule_;
  Extents extents_;
  const std::vector<bool>& copied_;
  Sharing sharing_;
  int rank_;
  SharedPlan plan_;

  std::vector<Action>* actions_ = nullptr;  // Those of the current step.
  int ranks_ = 1;                           // The most that the current step may use.
  double weight_ = 1;                       // How often it runs, for the cost.
  Hazards hazards_;
  std::vector<Deferred> deferred_;
  // The partial results that are written since the last barrier, and those that are reduced.
  std::vector<ByteRange> written_partials_, read_partials_;
};

}  // namespace

SharedPlan plan_shared(const Schedule& schedule, const Extents& extents,
                       const std::vector<bool>& copied, Sharing sharing, int rank) {
  return Planner(schedule, extents, copied, sharing, rank).run();
}

double replicated_cost(const Schedule& schedule, const Extents& extents, int ranks) {
  constexpr double reduced_byte_cost = 0.1;
  const auto micro_batches = static_cast<double>(extents[Symbol::worker_micro_batches]);
  double total = 0;
  for (const Step& step : schedule.steps) {
    double cost = 0;
    if (const auto* start = step.as<step::StartCollectives>()) {
      cost = 2 * barrier_cost(ranks);
      for (std::size_t i = 0; i < step.outputs.size(); ++i) {
        cost += static_cast<double>(bytes_of_view(schedule, step.outputs[i], extents)) *
                reduced_byte_cost * (start->items[i].collective.reduce_scatter ? 1 : 2);
      }
    } else if (step.is<step::Compute, step::Scan>()) {
      cost = cost_alone(schedule, step, extents);
    }
    total += cost * (step.per_micro_batch ? micro_batches : 1);
  }
  return total;
}

}  // namespace tutti::detail
