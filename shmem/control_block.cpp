#include "shmem/control_block.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>

#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

Activity::Text Activity::pack(std::string_view text) {
  Text words{};
  text.copy(reinterpret_cast<char*>(words.data()), sizeof words - 1);
  return words;
}

std::string Activity::get() const {
  Text words{};
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = words_[i].load(std::memory_order_relaxed);
  const auto* text = reinterpret_cast<const char*>(words.data());
  return {text, strnlen(text, sizeof words)};
}

void RankState::reset_for_new_process() {
  done.store(posted.load());
  failed = false;
  waiting.store(false);
  draining.store(false);
  frame_count.store(0);
  liveness.reset();
  ended.store(false);
}

ControlBlock::ControlBlock(int size, SpinPolicy policy, ProxyQueues* queues)
    : size_(size),
      first_rank_(queues ? queues->topology().starts[queues->topology().host] : 0),
      team_size_(queues ? queues->topology().team_size() : size),
      proxy_queues_(queues),
      spin_policy_(policy) {}

ControlBlock& ControlBlock::create(void* memory, int size, SpinPolicy policy,
                                   ProxyQueues* proxy_queues) {
  auto* control = new (memory) ControlBlock(size, policy, proxy_queues);
  std::uninitialized_value_construct_n(control->rank_states().data(), size);
  std::ranges::uninitialized_value_construct(control->channels());
  return *control;
}

void ControlBlock::reset_channels() {
  // The plain load keeps the usual case from writing to a cache line that every waiting rank reads.
  if (!channels_stale_.load() || !channels_stale_.exchange(false)) return;
  for (Channel& channel : channels()) channel.full.store(false);
  for (RankState& rank_state : rank_states()) rank_state.group_arrivals.store(0);
  groups_arrived_.store(0);
}

bool ControlBlock::arrive(int local_rank, int ranks) {
  constexpr int group_size = 8;
  const auto completes = [](std::atomic<int>& count, int all) {
    if (all == 1) return true;
    if (count.fetch_add(1) + 1 < all) return false;
    count.store(0, std::memory_order_relaxed);  // No rank adds again before it sees `released`.
    return true;
  };
  const int first = local_rank / group_size * group_size;
  return completes((*this)[first].group_arrivals, std::min(group_size, ranks - first)) &&
         completes(groups_arrived_, (ranks + group_size - 1) / group_size);
}

void ControlBlock::abort(std::uint64_t command) {
  channels_stale_.store(true);
  std::uint64_t seen = aborted_.load();
  while (seen < command && !aborted_.compare_exchange_weak(seen, command)) {
  }
  wake_everyone();
}

void ControlBlock::report_loss(int local_rank) {
  channels_stale_.store(true);
  int nobody = -1;
  lost_.compare_exchange_strong(nobody, local_rank);
  wake_everyone();
}

// The rings are forced, because a rank that died may have been halfway through an ordinary one.
void ControlBlock::wake_everyone() {
  for (RankState& rank_state : rank_states()) rank_state.bell.force_ring();
  if (proxy_queues_ != nullptr) proxy_queues_->force_notify();
}

int ControlBlock::find_straggler() {
  const auto key = [&](int rank) {
    const RankState& rank_state = (*this)[rank];
    return std::tuple(rank_state.finished(), rank_state.blocked(), rank_state.arrived.load());
  };
  int last = 0;
  for (int rank = 1; rank < size_; ++rank) {
    if (key(rank) < key(last)) last = rank;
  }
  return last;
}

bool ControlBlock::any_rank_blocked() {
  const std::uint64_t latest = (*this)[0].posted.load();  // Not every rank gets every command.
  const auto needs_others = [latest](const RankState& rank_state) {
    return (rank_state.finished() && rank_state.posted.load() == latest) ||
           rank_state.waiting.load();
  };
  return lost() < 0 && !std::ranges::all_of(rank_states(), &RankState::finished) &&
         std::ranges::any_of(rank_states(), needs_others);
}

std::uint64_t ControlBlock::progress() {
  std::uint64_t total = channel_events();
  for (const RankState& rank_state : rank_states())
    total += rank_state.arrived.load() + rank_state.done.load();
  return total;
}

std::uint64_t ControlBlock::channel_events() {
  std::uint64_t total = 0;
  for (const RankState& rank_state : rank_states()) total += rank_state.channel_events.load();
  return total;
}

}  // namespace tutti::detail
