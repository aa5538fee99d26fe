#include "hosts/proxy_thread.hpp"

#include <pthread.h>

#include <cmath>
#include <csignal>

#include "core/float_mode.hpp"
#include "core/message.hpp"

namespace tutti::detail {

ProxyThread::ProxyThread(HostTransport& transport, ControlBlock& control)
    : transport_(transport),
      control_(control),
      proxy_queues_(*control.proxy_queues()),
      topology_(proxy_queues_.topology()) {
  // Each pair of a sending and a receiving local rank needs two tags: see route().
  const int tags = transport.network->largest_tag() - first_rank_tag + 1;
  for (int host = 0; host < topology_.hosts(); ++host) {
    if (const int ranks = topology_.ranks_on(host); 2 * ranks * ranks > tags) {
      fail("this MPI has tags for ", static_cast<int>(std::sqrt(tags / 2)),
           " workers on a host, but host ", host, " has ", ranks,
           "; use fewer, or launch several processes on each machine");
    }
  }
  clients_.assign(control.size(), {AllReduce(transport), false, 0,
                                   std::vector<bool>(std::size_t{2} * topology_.team_size())});
  thread_ = std::thread([this] {
    sigset_t all;  // The program's signal handlers must run on its own threads.
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    StandardFloatMode::enter();
    pthread_setname_np(pthread_self(), "tutti-proxy");  // Linux allows 15 characters.
    serve();
  });
}

ProxyThread::~ProxyThread() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  proxy_queues_.force_notify();
  thread_.join();
}

void ProxyThread::begin(std::uint64_t command) {
  {
    const std::scoped_lock lock(mutex_);
    command_ = command;
    abort_known_ = false;
  }
  proxy_queues_.notify();
}

bool ProxyThread::end() {
  const std::scoped_lock lock(mutex_);
  broadcast_abort();
  command_ = 0;
  return abort_known_;
}

void ProxyThread::serve() {
  // With nothing under way in a command, the thread still wakes this often to look for an abort.
  constexpr auto abort_poll_interval = std::chrono::milliseconds(10);
  for (auto last_progress = Clock::now(); true;) {
    // Read before the work, so that a notification during the work cuts the sleep short.
    const std::uint64_t seen = proxy_queues_.notifications.load();
    std::optional<Clock::duration> interval;
    {
      const std::scoped_lock lock(mutex_);
      if (closing_) return;
      try {
        if (command_ != 0 && step()) last_progress = Clock::now();
      } catch (const std::exception& error) {
        transport_.end_job(error.what());
      }
      const bool busy = !pending_.empty() || std::ranges::any_of(clients_, &Client::reducing);
      if (command_ != 0)
        interval = busy ? poll_interval(Clock::now() - last_progress) : abort_poll_interval;
    }
    if (interval == Clock::duration()) {
      sched_yield();
    } else {
      const auto notified = [&] { return proxy_queues_.notifications.load() != seen; };
      proxy_queues_.bell.sleep(notified, interval);
    }
  }
}

// Does one round of work without waiting, and returns whether any request began or ended.
bool ProxyThread::step() {
  // The abort message is only probed. It is drained later, with the command's other messages.
  if (!abort_known_ && transport_.network->probe({Plane::data, Address::any, abort_tag})) {
    abort_known_ = true;
    control_.abort(command_);
  }
  broadcast_abort();
  if (abort_known_) return !abort_messages_.test_all();
  const std::size_t before = pending_.size();
  bool progressed = false;
  for (int local_rank = 0; local_rank < control_.size(); ++local_rank) {
    start_messages(local_rank);
    progressed |= advance_reduction(local_rank);
  }
  progressed |= pending_.size() > before;
  return finish_messages() || progressed;
}

void ProxyThread::broadcast_abort() {
  if (abort_known_ || !control_.aborted(command_)) return;
  abort_known_ = true;
  for (int host = 0; host < topology_.hosts(); ++host) {
    if (host != topology_.host) abort_messages_.send({Plane::data, host, abort_tag}, nullptr, 0);
  }
}

// Returns the addresses for traffic between a local rank and the team rank `peer`. An address
// already names the host, so its tag numbers only the kind of traffic and the pair of local ranks:
//   pair = sender * (ranks on the receiver's host) + receiver
Route ProxyThread::route(Kind kind, int local_rank, int peer) const {
  const int host = topology_.host_of(peer);
  const int remote_rank = peer - topology_.starts[host];
  const int first_tag = first_rank_tag + static_cast<int>(kind);
  return {
      {Plane::data, host, first_tag + 2 * (local_rank * topology_.ranks_on(host) + remote_rank)},
      {Plane::data, host, first_tag + 2 * (remote_rank * control_.size() + local_rank)}};
}

// Starts a send or a receive for each channel that the rank has filled since the last look.
void ProxyThread::start_messages(int local_rank) {
  Client& client = clients_[local_rank];
  const std::uint64_t fills = proxy_queues_.reduction_queue(local_rank).channel_fills.load();
  if (std::exchange(client.channel_fills, fills) == fills) return;
  const auto start = [&](Channel& channel, int peer, bool incoming) {
    auto started = client.started[&channel - &proxy_queues_.outgoing(local_rank, 0)];
    if (started || !channel.full.load()) return;  // Pairs with the store in Mailbox::fill.
    started = true;
    pending_.push_back({RequestSet(transport_), &channel, local_rank});
    const auto [to, from] = route(Kind::message, local_rank, peer);
    const auto [data, bytes] = channel.message;
    if (incoming) return pending_.back().requests.receive(from, const_cast<void*>(data), bytes);
    pending_.back().requests.send(to, data, bytes);
  };
  for (int peer = 0; peer < topology_.team_size(); ++peer) {
    start(proxy_queues_.incoming(local_rank, peer), peer, true);
    start(proxy_queues_.outgoing(local_rank, peer), peer, false);
  }
}

// Empties the channels whose requests are complete, and returns whether there were any.
bool ProxyThread::finish_messages() {
  const auto finish = [this](PendingMessage& pending) {
    auto& [requests, channel, local_rank] = pending;
    if (!requests.test_all()) return false;
    clients_[local_rank].started[channel - &proxy_queues_.outgoing(local_rank, 0)] = false;
    channel->full.store(false);  // Pairs with Mailbox::send_done or remote_receive_done.
    control_[local_rank].notify();
    return true;
  };
  return pending_.remove_if(finish) > 0;
}

// Works on a rank's queue of reductions, and returns whether an all-reduce began or ended.
bool ProxyThread::advance_reduction(int local_rank) {
  Client& client = clients_[local_rank];
  ReductionQueue& queue = proxy_queues_.reduction_queue(local_rank);
  if (!client.reducing) {
    if (queue.done.load() == queue.posted.load()) return false;
    start_reduction(local_rank);
    return client.reducing = true;
  }
  if (!client.reduction.advance()) return false;
  client.reducing = false;
  // Pairs with the load in the rank's wait.
  queue.done.fetch_add(client.reduction.partials.size());
  control_[local_rank].notify();
  return true;
}

void ProxyThread::start_reduction(int local_rank) {
  ReductionQueue& queue = proxy_queues_.reduction_queue(local_rank);
  AllReduce& reduction = clients_[local_rank].reduction;
  const std::uint64_t first = queue.done.load();
  reduction.partials.clear();
  for (std::size_t i = 0; i < queue[first].batch; ++i)
    reduction.partials.push_back(queue[first + i].partial);
  reduction.peers.clear();
  topology_.for_each_subgroup(queue[first].group, [&](Group subgroup) {
    reduction.peers.push_back(route(Kind::partial, local_rank, subgroup.first));
  });
  reduction.start();
}

void ProxyThread::cancel_pending() {
  const std::scoped_lock lock(mutex_);
  for (PendingMessage& pending : pending_) pending.requests.cancel_receives();
  for (Client& client : clients_) {
    client.reduction.requests.cancel_receives();
    client.reducing = false;
  }
  proxy_queues_.clear();
}

bool ProxyThread::idle() {
  const std::scoped_lock lock(mutex_);
  finish_messages();
  bool idle = abort_messages_.test_all() && pending_.empty();
  for (Client& client : clients_) idle &= client.reduction.requests.test_all();
  return idle;
}

}  // namespace tutti::detail
