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
  return sizeof(ProxyQueues) + sizeof(Desk) * topology.ranks_on(topology.host) +
         sizeof(Channel) * channel_count(topology) + topology.starts.size_bytes();
}

ProxyQueues& ProxyQueues::create(void* memory, Topology topology, bool compresses) {
  auto* proxy_queues = new (memory) ProxyQueues;
  void* end = proxy_queues + 1;
  proxy_queues->desks_ = construct_at_end<Desk>(end, topology.ranks_on(topology.host));
  proxy_queues->channels_ = construct_at_end<Channel>(end, channel_count(topology));
  const std::span starts = construct_at_end<int>(end, topology.starts.size());
  std::ranges::copy(topology.starts, starts.begin());
  proxy_queues->topology_ = {starts, topology.host};
  proxy_queues->compresses_ = compresses;
  return *proxy_queues;
}

void ProxyQueues::clear() {
  for (Desk& desk : desks_) desk.done.store(desk.posted.load());
  for (Channel& channel : channels_) channel.full.store(false);
}

void ProxyQueues::call_regardless() {
  calls.fetch_add(1);
  bell.ring_regardless();
}

void ProxyQueues::call() {
  calls.fetch_add(1);
  bell.ring();
}

}  // namespace tutti::detail
