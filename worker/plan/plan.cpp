#include "worker/plan/plan.hpp"

#include <bit>

#include "core/ranges.hpp"

namespace tutti::detail {

std::int64_t ExpertCounts::rows_at(std::int64_t expert) const {
  std::int64_t rows = 0;
  for (std::int64_t at = expert; at < std::ssize(sent); at += experts) rows += sent[at];
  return rows;
}

// From 2^k to 2^(k+1) rows there are eight sizes, 2^k / 8 apart. So 100 rows become 104.
std::int64_t ExpertCounts::padded_rows_at(std::int64_t expert) const {
  const auto rows = static_cast<std::size_t>(rows_at(expert));
  const std::size_t step = std::max<std::size_t>(std::bit_floor(rows) / 8, 1);
  return std::min(static_cast<std::int64_t>(round_up(rows, step)), capacity);
}

Plan::Plan(const Schedule& schedule, const command::PlanKey& key, Device& device, int local_rank)
    : copied(key.copied), schedule_(schedule), device_(device), extents_(key.extents) {
  for (int view = 0; view < std::ssize(schedule.views); ++view)
    view_offsets.push_back(schedule.offset_of(view, extents_));
  key.sharing ? prepare_shared(key.sharing, local_rank) : prepare_replicated();
  commit.emplace(schedule, key, layout, device);
}

void Plan::prepare_shared(Sharing sharing, int local_rank) {
  SharedPlan plan = plan_shared(schedule_, extents_, copied, sharing, local_rank);
  shared_.partials = plan.layout.bytes;
  shared_.staging = plan.staging_offset(local_rank);
  shared_.launches =
      map_to_vector(plan.works, [&](const Work& work) { return device_.prepare(work); });
  layout = std::move(plan.layout);
  Extents extents = extents_;
  for (int smaller = 0; smaller < 2; ++smaller) {
    extents.set(Symbol::rows, extents_[Symbol::rows] - smaller);
    for (std::size_t at = 0; auto& actions : plan.steps[smaller]) {
      const StepShapes shapes{schedule_, schedule_.steps[at++], extents, device_};
      steps[smaller].push_back({make_shared_thunk(std::move(actions), shared_, shapes)});
    }
  }
}

void Plan::prepare_replicated() {
  const Schedule& schedule = schedule_;
  layout = lay_out(schedule, extents_, copied);
  Extents extents = extents_;
  const std::int64_t rows = extents[Symbol::rows];
  const bool uneven = rows * extents[Symbol::worker_micro_batches] != extents[Symbol::worker_rows];
  for (int smaller = 0; smaller <= uneven; ++smaller) {
    extents.set(Symbol::rows, rows - smaller);
    for (const Step& step : std::span(schedule.steps).first(schedule.commit_begin())) {
      // This must cover every step that Executor::is_skipped lets run, but for those at experts.
      const bool runs = !step.per_micro_batch
                            ? smaller == 0
                            : step.is<step::Accumulate, step::AllToAll>() ||
                                  (!step.expert && (rows > 0 || schedule.runs_without_rows));
      PreparedStep& prepared = steps[smaller].emplace_back();
      if (!runs) continue;
      with_label(step, [&] {
        const auto joined =
            step.joins ? std::span<const Step>()
                       : schedule.joined_steps(static_cast<int>(&step - schedule.steps.data()));
        prepared =
            joined.size() == 1
                ? prepare(step, extents)
                : PreparedStep{make_joined_thunk(joined, {schedule, step, extents, device_})};
      });
    }
  }
}

PreparedStep& Plan::at_expert(int step, std::int64_t rows) {
  PreparedStep& prepared = at_experts_[{step, rows}];
  if (prepared.thunk) return prepared;
  Extents extents = extents_;
  extents.set(schedule_.steps[step].expert.route, rows);
  return prepared = prepare(schedule_.steps[step], extents);
}

PreparedStep Plan::prepare(const Step& step, const Extents& extents) const {
  const StepShapes shapes{schedule_, step, extents, device_};
  return {std::visit([&](const auto& kind) { return make_thunk(kind, shapes); }, step.kind)};
}

}  // namespace tutti::detail
