#include "shmem/proxy_queues.hpp"

#include <memory>

namespace tutti::detail {
namespace {

std::size_t channel_count(Topology topology) {
  return std::size_t{2} * topology.ranks_on(topology.host) * topology.team_size();
}

template <class T>
std::span<T> construct_at_end(void*& end, std::size_t count) {
  const std::span made(static_cast<T*>(end), count);
  std::ranges::uninitialized_value_construct(made);
  end = made.data() + count;
  return made;
}

}  // namespace

std::size_t ProxyQueues::bytes_for(Topology topology) {
  return sizeof(ProxyQueues) + sizeof(ReductionQueue) * topology.ranks_on(topology.host) +
         sizeof(Channel) * channel_count(topology) + topology.starts.size_bytes();
}

ProxyQueues& ProxyQueues::create(void* memory, Topology topology, bool compresses) {
  auto* queues = new (memory) ProxyQueues;
  void* end = queues + 1;
  queues->reductions_ = construct_at_end<ReductionQueue>(end, topology.ranks_on(topology.host));
  queues->channels_ = construct_at_end<Channel>(end, channel_count(topology));
  const std::span starts = construct_at_end<int>(end, topology.starts.size());
  std::ranges::copy(topology.starts, starts.begin());
  queues->topology_ = {starts, topology.host};
  queues->compresses_ = compresses;
  return *queues;
}

void ProxyQueues::clear() {
  for (ReductionQueue& queue : reductions_) queue.done.store(queue.posted.load());
  for (Channel& channel : channels_) channel.full.store(false);
}

void ProxyQueues::force_notify() {
  notifications.fetch_add(1);
  bell.force_ring();
}

void ProxyQueues::notify() {
  notifications.fetch_add(1);
  bell.ring();
}

}  // namespace tutti::detail
