#include "hosts/relay.hpp"

#include <pthread.h>

#include <cmath>
#include <csignal>

#include "core/float_mode.hpp"
#include "core/message.hpp"

namespace tutti::detail {

Relay::Relay(Wire& wire, Board& board)
    : wire_(wire), board_(board), gate_(*board.gate()), roster_(gate_.roster()) {
  const int tags = wire.network->largest_tag() - first_rank_tag + 1;  // Two for each pair of seats.
  for (int host = 0; host < roster_.hosts(); ++host) {
    if (const int seats = roster_.ranks_on(host); 2 * seats * seats > tags) {
      fail("this MPI has tags for ", static_cast<int>(std::sqrt(tags / 2)),
           " workers on a host, but host ", host, " has ", seats,
           "; use fewer, or launch several processes on each machine");
    }
  }
  clients_.assign(board.size(), {AllReduce(wire), false, 0,
                                 std::vector<bool>(std::size_t{2} * roster_.team_size())});
  thread_ = std::thread([this] {
    sigset_t all;  // The program's handlers belong on its own threads.
    sigfillset(&all);
    sigdelset(&all, SIGALRM);
    pthread_sigmask(SIG_SETMASK, &all, nullptr);
    StandardFloatMode::enter();
    pthread_setname_np(pthread_self(), "tutti-relay");
    serve();
  });
}

Relay::~Relay() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  gate_.call_regardless();
  thread_.join();
}

void Relay::begin(std::uint64_t command) {
  {
    const std::scoped_lock lock(mutex_);
    command_ = command;
    alarmed_ = false;
  }
  gate_.call();
}

bool Relay::end() {
  const std::scoped_lock lock(mutex_);
  sound_alarm_if_aborted();
  command_ = 0;
  return alarmed_;
}

void Relay::serve() {
  // With nothing under way it only listens for an alarm.
  constexpr auto listening_nap = std::chrono::milliseconds(10);
  for (auto news = Clock::now(); true;) {
    const std::uint64_t calls = gate_.calls.load();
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
      gate_.bell.sleep([&] { return gate_.calls.load() != calls; }, nap);
    }
  }
}

// Returns whether anything began or ended.
bool Relay::step() {
  // The alarm stays where it is, to be cleared away with the command's other messages.
  if (!alarmed_ && wire_.network->probe({Line::data, Address::any, alarm_tag})) {
    alarmed_ = true;
    board_.abort(command_);
  }
  sound_alarm_if_aborted();
  if (alarmed_) return !alarm_.landed();
  const std::size_t before = deliveries_.size();
  bool news = false;
  for (int seat = 0; seat < board_.size(); ++seat) {
    take_up_parcels(seat);
    news |= advance_reduction(seat);
  }
  news |= deliveries_.size() > before;
  return finish_deliveries() || news;
}

void Relay::sound_alarm_if_aborted() {
  if (alarmed_ || !board_.aborted(command_)) return;
  alarmed_ = true;
  for (int host = 0; host < roster_.hosts(); ++host) {
    if (host != roster_.host) alarm_.send({Line::data, host, alarm_tag}, nullptr, 0);
  }
}

// The hosts are in the address, so the tag need only tell their seats apart.
int Relay::tag(Kind kind, int from, int to) const {
  const int host = roster_.host_of(to);
  const int pair = (from - roster_.starts[roster_.host_of(from)]) * roster_.ranks_on(host) +
                   (to - roster_.starts[host]);
  return first_rank_tag + 2 * pair + static_cast<int>(kind);
}

void Relay::take_up_parcels(int seat) {
  Client& client = clients_[seat];
  const std::uint64_t calls = gate_.desk(seat).calls.load();
  if (std::exchange(client.calls, calls) == calls) return;
  const int rank = board_.first_rank() + seat;
  const auto take_up = [&](Channel& channel) -> Flight* {
    auto taken_up = client.taken_up[&channel - &gate_.outgoing(seat, 0)];
    if (taken_up || !channel.full.load()) return nullptr;
    taken_up = true;
    return &deliveries_.emplace_back(Delivery{Flight(wire_), &channel, seat}).flight;
  };
  for (int peer = 0; peer < roster_.team_size(); ++peer) {
    if (Channel& in = gate_.incoming(seat, peer); Flight* flight = take_up(in)) {
      flight->receive({Line::data, roster_.host_of(peer), tag(Kind::parcel, peer, rank)},
                      const_cast<void*>(in.parcel.data), in.parcel.bytes);
    }
    if (Channel& out = gate_.outgoing(seat, peer); Flight* flight = take_up(out)) {
      flight->send({Line::data, roster_.host_of(peer), tag(Kind::parcel, rank, peer)},
                   out.parcel.data, out.parcel.bytes);
    }
  }
}

bool Relay::finish_deliveries() {
  const std::size_t before = deliveries_.size();
  for (auto delivery = deliveries_.begin(); delivery != deliveries_.end();) {
    auto& [flight, channel, seat] = *delivery;
    if (!flight.landed()) {
      ++delivery;
      continue;
    }
    clients_[seat].taken_up[channel - &gate_.outgoing(seat, 0)] = false;
    channel->full.store(false);
    board_[seat].notify();
    delivery = deliveries_.erase(delivery);
  }
  return deliveries_.size() < before;
}

bool Relay::advance_reduction(int seat) {
  Client& client = clients_[seat];
  Desk& desk = gate_.desk(seat);
  if (!client.reducing) {
    if (desk.done.load() == desk.posted.load()) return false;
    start_reduction(seat);
    return client.reducing = true;
  }
  if (!client.reduction.advance()) return false;
  client.reducing = false;
  desk.done.fetch_add(client.reduction.subtotals.size());
  board_[seat].notify();
  return true;
}

void Relay::start_reduction(int seat) {
  Desk& desk = gate_.desk(seat);
  AllReduce& reduction = clients_[seat].reduction;
  const std::uint64_t first = desk.done.load();
  reduction.subtotals.clear();
  for (std::size_t i = 0; i < desk[first].batch; ++i)
    reduction.subtotals.push_back(desk[first + i].subtotal);
  reduction.peers.clear();
  roster_.for_each_part(desk[first].group, [&, rank = board_.first_rank() + seat](Group part) {
    reduction.peers.push_back({roster_.host_of(part.first), tag(Kind::subtotal, rank, part.first),
                               tag(Kind::subtotal, part.first, rank)});
  });
  reduction.start();
}

void Relay::recall() {
  const std::scoped_lock lock(mutex_);
  for (Delivery& delivery : deliveries_) delivery.flight.recall();
  for (Client& client : clients_) {
    client.reduction.flight.recall();
    client.reducing = false;
  }
  gate_.clear();
}

bool Relay::settled() {
  const std::scoped_lock lock(mutex_);
  finish_deliveries();
  bool settled = alarm_.landed() && deliveries_.empty();
  for (Client& client : clients_) settled &= client.reduction.flight.landed();
  return settled;
}

}  // namespace tutti::detail
