#include "worker/plan/loaded_schedule.hpp"

#include <algorithm>

#include "core/archive.hpp"

namespace tutti::detail {

LoadedSchedule::LoadedSchedule(Bytes bytes, Backend& backend)
    : device_(backend.device), local_rank_(backend.mailbox.local_rank()) {
  std::vector<BufferHandle> handles;
  Reader({reinterpret_cast<const char*>(bytes.data), bytes.size})(schedule, handles);
  for (const BufferHandle& constant : handles) constants.push_back(backend.upload(constant));
  for (const Step& step : schedule.steps) activities.push_back(Activity::pack(step.label));
  graph_ends.fill(std::vector<int>(schedule.steps.size()));
  for (const Section& section : schedule.sections) {
    index_section(section);
    if (!backend.records_launches()) continue;
    for (const bool alone : {false, true}) find_graphs(section, alone);
  }
  for (int id = 0; const Buffer& buffer : schedule.buffers) {
    if (buffer.kind == BufferKind::workspace && buffer.copies > 1) rotating_buffers.push_back(id);
    ++id;
  }
  has_all_to_all = std::ranges::any_of(schedule.steps, &Step::is<step::AllToAll>);
}

void LoadedSchedule::index_section(const Section& section) {
  auto& [slots, loads] = sections.emplace_back();
  for (int at = section.begin; at < section.end; ++at) {
    const Step& step = schedule.steps[at];
    if (slots.empty() || slots.back().time != step.time) slots.push_back({at, at, step.time});
    ++slots.back().end;
    if (step.is<step::Load>()) loads.push_back(at);
  }
}

void LoadedSchedule::find_graphs(const Section& section, bool alone) {
  const auto can_record = [&](const Step& step) {
    if (step.expert) return false;  // Its shapes change with the data.
    if (step.is<step::StartCollectives, step::WaitCollectives>()) return alone;
    // In a loop, it treats the first micro-batch differently.
    if (step.is<step::Accumulate>()) return !section.is_loop;
    return step.is<step::Compute, step::Scan>() && !needs_cpu(step);
  };
  int run = section.begin;  // The start of the current run of steps that can be recorded.
  for (int at = section.begin; at < section.end; ++at) {
    const Step& step = schedule.steps[at];
    if (step.time != schedule.steps[run].time) run = at;
    if (!can_record(step) || (run == at && !step.is<step::Compute, step::Scan>())) run = at + 1;
    if (run < at) graph_ends[alone ? 1 : 0][run] = at + 1;
  }
}

Plan& LoadedSchedule::plan_for(const command::Call& call) {
  constexpr std::size_t most_plans = 128;  // Shapes that change at every call must not fill memory.
  call.fill(key_, device_.is_cpu());
  auto found = plans_.find(key_);
  if (found == plans_.end()) {
    if (plans_.size() >= most_plans) {
      plans_.erase(std::ranges::min_element(
          plans_, {}, [](const auto& entry) { return entry.second.last_used; }));
    }
    found = plans_.try_emplace(key_, schedule, key_, device_, local_rank_).first;
  }
  found->second.last_used = ++calls_;
  return found->second;
}

}  // namespace tutti::detail
