// Messages of any size between hosts, on top of the Network. Every chunk that is sent or received
// on the data plane is counted, so that the messages of a failed command can all be found and
// drained (World::drain_failed_command).
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "hosts/network.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {

// The tags of the data plane.
inline constexpr int abort_tag = 0;  // The command has failed on the sender's host.
inline constexpr int merge_tag = 1;  // For World::merge.
// The ranks' traffic has the tags from here on: see ProxyThread.
inline constexpr int first_rank_tag = 2;

// The addresses of the messages to one peer, and of those from it.
struct Route {
  Address to, from;
};

// The network of this process, with its counters.
struct HostTransport {
  explicit HostTransport(std::unique_ptr<Network> joined)
      : network(std::move(joined)), sent(network->hosts()), received(network->hosts()) {}

  // Prints the reason, and has the launcher end every host.
  [[noreturn]] void end_job(std::string_view reason) const;

  std::unique_ptr<Network> network;
  std::vector<std::uint64_t> sent, received;  // Chunks on the data plane, indexed by host.
  std::atomic<std::uint64_t> bytes_sent = 0;
};

// MPI has no wait that sleeps, so its users poll. This returns how long to sleep between two polls,
// when nothing has happened for the time `quiet`.
Clock::duration poll_interval(Clock::duration quiet);

// A set of sends and receives that are under way. Their memory must last until all are complete.
class RequestSet {
 public:
  // MPI counts in ints, so a message goes in chunks of this size. The last chunk is always shorter,
  // and may be empty, so that a receiver can recognise the end.
  static constexpr std::size_t chunk_bytes = std::size_t{16} << 20;

  explicit RequestSet(HostTransport& transport) : transport_(&transport) {}

  void send(Address to, const void* data, std::size_t bytes);
  void receive(Address from, void* data, std::size_t bytes);
  // Receives the one chunk that a probe has found.
  void receive(const Network::Envelope& chunk, void* data);
  bool test_all();  // Returns whether all requests are complete, without waiting.
  // Returns the host of a pending request. Call it only after test_all() has returned false.
  int awaited_host() const { return chunks_.back().address.host; }
  // Cancels the receives that have not begun, which then count as complete.
  void cancel_receives();

 private:
  struct Chunk {
    Network::Request request;
    Address address;
    bool incoming;
  };

  HostTransport* transport_;
  std::vector<Chunk> chunks_;
};

}  // namespace tutti::detail
