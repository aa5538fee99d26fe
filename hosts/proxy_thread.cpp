#include "hosts/proxy_thread.hpp"

#include <pthread.h>

#include <cmath>
#include <csignal>

#include "core/float_mode.hpp"
#include "core/message.hpp"

namespace tutti::detail {

ProxyThread::ProxyThread(Wire& wire, ControlBlock& control)
    : wire_(wire),
      control_(control),
      proxy_queues_(*control.proxy_queues()),
      topology_(proxy_queues_.topology()) {
  const int tags = wire.network->largest_tag() - first_rank_tag + 1;  // Two for each pair of seats.
  for (int host = 0; host < topology_.hosts(); ++host) {
    if (const int rank_states = topology_.ranks_on(host); 2 * rank_states * rank_states > tags) {
      fail("this MPI has tags for ", static_cast<int>(std::sqrt(tags / 2)),
           " workers on a host, but host ", host, " has ", rank_states,
           "; use fewer, or launch several processes on each machine");
    }
  }
  clients_.assign(control.size(), {AllReduce(wire), false, 0,
                                   std::vector<bool>(std::size_t{2} * topology_.team_size())});
  thread_ = std::thread([this] {
    sigset_t all;  // The program's handlers belong on its own threads.
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    StandardFloatMode::enter();
    pthread_setname_np(pthread_self(), "tutti-proxy thread");
    serve();
  });
}

ProxyThread::~ProxyThread() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  proxy_queues_.call_regardless();
  thread_.join();
}

void ProxyThread::begin(std::uint64_t command) {
  {
    const std::scoped_lock lock(mutex_);
    command_ = command;
    alarmed_ = false;
  }
  proxy_queues_.call();
}

bool ProxyThread::end() {
  const std::scoped_lock lock(mutex_);
  sound_alarm_if_aborted();
  command_ = 0;
  return alarmed_;
}

void ProxyThread::serve() {
  // With nothing under way it only listens for an alarm.
  constexpr auto listening_nap = std::chrono::milliseconds(10);
  for (auto news = Clock::now(); true;) {
    const std::uint64_t calls = proxy_queues_.calls.load();
    std::optional<Clock::duration> nap;
    {
      const std::scoped_lock lock(mutex_);
      if (closing_) return;
      try {
        if (command_ != 0 && step()) news = Clock::now();
      } catch (const std::exception& error) {
        wire_.end_job(error.what());
      }
      const bool busy = !deliveries_.empty() || std::ranges::any_of(clients_, &Client::reducing);
      if (command_ != 0) nap = busy ? nap_after(Clock::now() - news) : listening_nap;
    }
    if (nap == Clock::duration()) {
      sched_yield();
    } else {
      proxy_queues_.bell.sleep([&] { return proxy_queues_.calls.load() != calls; }, nap);
    }
  }
}

// Returns whether anything began or ended.
bool ProxyThread::step() {
  // The alarm stays where it is, to be cleared away with the command's other messages.
  if (!alarmed_ && wire_.network->probe({Line::data, Address::any, alarm_tag})) {
    alarmed_ = true;
    control_.abort(command_);
  }
  sound_alarm_if_aborted();
  if (alarmed_) return !alarm_.landed();
  const std::size_t before = deliveries_.size();
  bool news = false;
  for (int rank_state = 0; rank_state < control_.size(); ++rank_state) {
    take_up_parcels(rank_state);
    news |= advance_reduction(rank_state);
  }
  news |= deliveries_.size() > before;
  return finish_deliveries() || news;
}

void ProxyThread::sound_alarm_if_aborted() {
  if (alarmed_ || !control_.aborted(command_)) return;
  alarmed_ = true;
  for (int host = 0; host < topology_.hosts(); ++host) {
    if (host != topology_.host) alarm_.send({Line::data, host, alarm_tag}, nullptr, 0);
  }
}

// The hosts are in the address, so the tag need only tell their seats apart.
int ProxyThread::tag(Kind kind, int from, int to) const {
  const int host = topology_.host_of(to);
  const int pair = (from - topology_.starts[topology_.host_of(from)]) * topology_.ranks_on(host) +
                   (to - topology_.starts[host]);
  return first_rank_tag + 2 * pair + static_cast<int>(kind);
}

void ProxyThread::take_up_parcels(int rank_state) {
  Client& client = clients_[rank_state];
  const std::uint64_t calls = proxy_queues_.desk(rank_state).calls.load();
  if (std::exchange(client.calls, calls) == calls) return;
  const int rank = control_.first_rank() + rank_state;
  const auto take_up = [&](Channel& channel) -> Flight* {
    auto taken_up = client.taken_up[&channel - &proxy_queues_.outgoing(rank_state, 0)];
    if (taken_up || !channel.full.load()) return nullptr;
    taken_up = true;
    return &deliveries_.emplace_back(Delivery{Flight(wire_), &channel, rank_state}).flight;
  };
  for (int peer = 0; peer < topology_.team_size(); ++peer) {
    if (Channel& in = proxy_queues_.incoming(rank_state, peer); Flight* flight = take_up(in)) {
      flight->receive({Line::data, topology_.host_of(peer), tag(Kind::parcel, peer, rank)},
                      const_cast<void*>(in.parcel.data), in.parcel.bytes);
    }
    if (Channel& out = proxy_queues_.outgoing(rank_state, peer); Flight* flight = take_up(out)) {
      flight->send({Line::data, topology_.host_of(peer), tag(Kind::parcel, rank, peer)},
                   out.parcel.data, out.parcel.bytes);
    }
  }
}

bool ProxyThread::finish_deliveries() {
  const std::size_t before = deliveries_.size();
  for (auto delivery = deliveries_.begin(); delivery != deliveries_.end();) {
    auto& [flight, channel, rank_state] = *delivery;
    if (!flight.landed()) {
      ++delivery;
      continue;
    }
    clients_[rank_state].taken_up[channel - &proxy_queues_.outgoing(rank_state, 0)] = false;
    channel->full.store(false);
    control_[rank_state].notify();
    delivery = deliveries_.erase(delivery);
  }
  return deliveries_.size() < before;
}

bool ProxyThread::advance_reduction(int rank_state) {
  Client& client = clients_[rank_state];
  Desk& desk = proxy_queues_.desk(rank_state);
  if (!client.reducing) {
    if (desk.done.load() == desk.posted.load()) return false;
    start_reduction(rank_state);
    return client.reducing = true;
  }
  if (!client.reduction.advance()) return false;
  client.reducing = false;
  desk.done.fetch_add(client.reduction.subtotals.size());
  control_[rank_state].notify();
  return true;
}

void ProxyThread::start_reduction(int rank_state) {
  Desk& desk = proxy_queues_.desk(rank_state);
  AllReduce& reduction = clients_[rank_state].reduction;
  const std::uint64_t first = desk.done.load();
  reduction.subtotals.clear();
  for (std::size_t i = 0; i < desk[first].batch; ++i)
    reduction.subtotals.push_back(desk[first + i].subtotal);
  reduction.peers.clear();
  topology_.for_each_part(desk[first].group, [&, rank = control_.first_rank() +
                                                        rank_state](Group part) {
    reduction.peers.push_back({topology_.host_of(part.first), tag(Kind::subtotal, rank, part.first),
                               tag(Kind::subtotal, part.first, rank)});
  });
  reduction.start();
}

void ProxyThread::recall() {
  const std::scoped_lock lock(mutex_);
  for (Delivery& delivery : deliveries_) delivery.flight.recall();
  for (Client& client : clients_) {
    client.reduction.flight.recall();
    client.reducing = false;
  }
  proxy_queues_.clear();
}

bool ProxyThread::settled() {
  const std::scoped_lock lock(mutex_);
  finish_deliveries();
  bool settled = alarm_.landed() && deliveries_.empty();
  for (Client& client : clients_) settled &= client.reduction.flight.landed();
  return settled;
}

}  // namespace tutti::detail
