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
  graph_ends.resize(schedule.steps.size());
  for (const Section& section : schedule.sections)
    index_section(section, backend.records_launches());
  for (int id = 0; const Buffer& buffer : schedule.buffers) {
    if (buffer.kind == BufferKind::workspace && buffer.copies > 1) rotating_buffers.push_back(id);
    ++id;
  }
  has_all_to_all = std::ranges::any_of(schedule.steps, &Step::is<step::AllToAll>);
}

void LoadedSchedule::index_section(const Section& section, bool records_launches) {
  auto& [slots, loads] = sections.emplace_back();
  int run = section.begin;  // The start of the current run of steps that can be recorded.
  for (int at = section.begin; at < section.end; ++at) {
    const Step& step = schedule.steps[at];
    if (slots.empty() || slots.back().time != step.time) slots.push_back({run = at, at, step.time});
    ++slots.back().end;
    if (step.is<step::Load>()) loads.push_back(at);
    // A step at an expert is not recorded, because its shapes change with the data.
    if (!records_launches || !step.is<step::Compute, step::Scan>() || step.expert ||
        needs_cpu(step))
      run = at + 1;
    if (run < at) graph_ends[run] = at + 1;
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
