#include "hosts/transport.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

template <class Visit>
void for_each_chunk(std::size_t bytes, Visit visit) {
  for (std::size_t first = 0; first <= bytes; first += RequestSet::chunk_bytes)
    visit(first, static_cast<int>(std::min(RequestSet::chunk_bytes, bytes - first)));
}

}  // namespace

void HostTransport::end_job(std::string_view reason) const {
  std::cerr << cat("tutti: host ", network->host(), " is ending the job: ", reason, '\n');
  std::fflush(nullptr);
  std::signal(SIGALRM, SIG_DFL);
  alarm(5);  // The launcher may be out of reach too, so end this process in any case.
  network->abort();
  _exit(1);
}

Clock::duration poll_interval(Clock::duration quiet) {
  using namespace std::chrono_literals;
  // A sleep overshoots by some 60 microseconds, so a short wait does not sleep at all.
  return quiet < 200us ? Clock::duration() : std::min<Clock::duration>(quiet / 50, 2ms);
}

void RequestSet::send(Address to, const void* data, std::size_t bytes) {
  for_each_chunk(bytes, [&](std::size_t first, int length) {
    const std::byte* chunk = static_cast<const std::byte*>(data) + first;
    chunks_.push_back({transport_->network->send(to, chunk, length), to, false});
    transport_->sent[to.host] += to.plane == Plane::data;
  });
  transport_->bytes_sent += bytes;
}

void RequestSet::receive(Address from, void* data, std::size_t bytes) {
  for_each_chunk(bytes, [&](std::size_t first, int length) {
    receive({from, length}, static_cast<std::byte*>(data) + first);
  });
}

void RequestSet::receive(const Network::Envelope& chunk, void* data) {
  const auto& [from, bytes] = chunk;
  chunks_.push_back({transport_->network->receive(from, data, bytes), from, true});
}

// Any test advances all of MPI's work, so it is enough to test one chunk at a time.
bool RequestSet::test_all() {
  for (; !chunks_.empty(); chunks_.pop_back()) {
    const auto& [request, address, incoming] = chunks_.back();
    const Network::State state = transport_->network->test(request);
    if (state == Network::State::pending) return false;
    transport_->received[address.host] +=
        incoming && address.plane == Plane::data && state == Network::State::done;
  }
  return true;
}

void RequestSet::cancel_receives() {
  for (const Chunk& chunk : chunks_) {
    if (chunk.incoming) transport_->network->cancel(chunk.request);
  }
}

}  // namespace tutti::detail
