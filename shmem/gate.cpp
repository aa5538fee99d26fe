#include "shmem/gate.hpp"

#include <memory>

namespace tutti::detail {
namespace {

std::size_t channel_count(Roster roster) {
  return std::size_t{2} * roster.ranks_on(roster.host) * roster.team_size();
}

template <class T>
std::span<T> construct_at_end(void*& end, std::size_t count) {
  const std::span made(static_cast<T*>(end), count);
  std::ranges::uninitialized_value_construct(made);
  end = made.data() + count;
  return made;
}

}  // namespace

std::size_t Gate::bytes_for(Roster roster) {
  return sizeof(Gate) + sizeof(Desk) * roster.ranks_on(roster.host) +
         sizeof(Channel) * channel_count(roster) + roster.starts.size_bytes();
}

Gate& Gate::create(void* memory, Roster roster, bool compresses) {
  auto* gate = new (memory) Gate;
  void* end = gate + 1;
  gate->desks_ = construct_at_end<Desk>(end, roster.ranks_on(roster.host));
  gate->channels_ = construct_at_end<Channel>(end, channel_count(roster));
  const std::span starts = construct_at_end<int>(end, roster.starts.size());
  std::ranges::copy(roster.starts, starts.begin());
  gate->roster_ = {starts, roster.host};
  gate->compresses_ = compresses;
  return *gate;
}

void Gate::clear() {
  for (Desk& desk : desks_) desk.done.store(desk.posted.load());
  for (Channel& channel : channels_) channel.full.store(false);
}

void Gate::call_regardless() {
  calls.fetch_add(1);
  bell.ring_regardless();
}

void Gate::call() {
  calls.fetch_add(1);
  bell.ring();
}

}  // namespace tutti::detail
