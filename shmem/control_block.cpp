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

void RankState::vacate() {
  done.store(posted.load());
  failed = false;
  waiting.store(false);
  draining.store(false);
  frame_count.store(0);
  lifeline.reset();
  ended.store(false);
}

ControlBlock::ControlBlock(int size, Patience patience, ProxyQueues* proxy_queues)
    : size_(size),
      first_rank_(proxy_queues != nullptr
                      ? proxy_queues->topology().starts[proxy_queues->topology().host]
                      : 0),
      team_size_(proxy_queues != nullptr ? proxy_queues->topology().team_size() : size),
      proxy_queues_(proxy_queues),
      patience_(patience) {}

ControlBlock& ControlBlock::create(void* memory, int size, Patience patience,
                                   ProxyQueues* proxy_queues) {
  auto* control = new (memory) ControlBlock(size, patience, proxy_queues);
  std::uninitialized_value_construct_n(control->rank_states().data(), size);
  std::ranges::uninitialized_value_construct(control->channels());
  return *control;
}

void ControlBlock::tidy() {
  if (!untidy_.load() || !untidy_.exchange(false)) return;
  for (Channel& channel : channels()) channel.full.store(false);
}

void ControlBlock::abort(std::uint64_t command) {
  untidy_.store(true);
  std::uint64_t seen = aborted_.load();
  while (seen < command && !aborted_.compare_exchange_weak(seen, command)) {
  }
  wake_everyone();
}

void ControlBlock::report_loss(int rank) {
  untidy_.store(true);
  int nobody = -1;
  lost_.compare_exchange_strong(nobody, rank);
  wake_everyone();
}

void ControlBlock::wake_everyone() {
  for (RankState& rank_state : rank_states()) rank_state.bell.ring_regardless();
  if (proxy_queues_ != nullptr) proxy_queues_->call_regardless();
}

int ControlBlock::rank_behind() {
  const auto standing = [&](int rank) {
    const RankState& rank_state = (*this)[rank];
    return std::tuple(rank_state.finished(), rank_state.held_up(), rank_state.arrived.load());
  };
  int last = 0;
  for (int rank = 1; rank < size_; ++rank) {
    if (standing(rank) < standing(last)) last = rank;
  }
  return last;
}

bool ControlBlock::someone_is_held_up() {
  const auto held_up = [](const RankState& rank_state) {
    return rank_state.finished() || rank_state.waiting.load();
  };
  return lost() < 0 && !std::ranges::all_of(rank_states(), &RankState::finished) &&
         std::ranges::any_of(rank_states(), held_up);
}

std::uint64_t ControlBlock::progress() {
  std::uint64_t total = mail();
  for (const RankState& rank_state : rank_states())
    total += rank_state.arrived.load() + rank_state.done.load();
  return total;
}

std::uint64_t ControlBlock::mail() {
  std::uint64_t total = 0;
  for (const RankState& rank_state : rank_states()) total += rank_state.mail.load();
  return total;
}

}  // namespace tutti::detail
