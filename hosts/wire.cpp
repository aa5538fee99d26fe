#include "hosts/wire.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

template <class Visit>
void for_each_piece(std::size_t bytes, Visit visit) {
  for (std::size_t first = 0; first <= bytes; first += Flight::piece_bytes)
    visit(first, static_cast<int>(std::min(Flight::piece_bytes, bytes - first)));
}

}  // namespace

void Wire::end_job(std::string_view reason) const {
  std::cerr << cat("tutti: host ", network->host(), " is ending the job: ", reason, '\n');
  std::fflush(nullptr);
  std::signal(SIGALRM, SIG_DFL);
  alarm(5);  // The launcher may be out of reach too.
  network->abort();
  _exit(1);
}

Clock::duration nap_after(Clock::duration quiet) {
  using namespace std::chrono_literals;
  // A nap oversleeps by some 60 microseconds, which only a longer wait can afford.
  return quiet < 200us ? Clock::duration() : std::min<Clock::duration>(quiet / 50, 2ms);
}

void Flight::send(Address to, const void* data, std::size_t bytes) {
  for_each_piece(bytes, [&](std::size_t first, int length) {
    const std::byte* piece = static_cast<const std::byte*>(data) + first;
    pieces_.push_back({wire_->network->send(to, piece, length), to, false});
    wire_->sent[to.host] += to.line == Line::data;
  });
  wire_->bytes_sent += bytes;
}

void Flight::receive(Address from, void* data, std::size_t bytes) {
  for_each_piece(bytes, [&](std::size_t first, int length) {
    receive({from, length}, static_cast<std::byte*>(data) + first);
  });
}

void Flight::receive(const Network::Envelope& piece, void* data) {
  pieces_.push_back({wire_->network->receive(piece.from, data, piece.bytes), piece.from, true});
}

// Any test moves all of MPI's work along, so it is enough to ask after one piece at a time.
bool Flight::landed() {
  for (; !pieces_.empty(); pieces_.pop_back()) {
    const auto& [request, address, incoming] = pieces_.back();
    const Network::State state = wire_->network->test(request);
    if (state == Network::State::pending) return false;
    wire_->received[address.host] +=
        incoming && address.line == Line::data && state == Network::State::done;
  }
  return true;
}

void Flight::recall() {
  for (const Piece& piece : pieces_) {
    if (piece.incoming) wire_->network->cancel(piece.request);
  }
}

}  // namespace tutti::detail
