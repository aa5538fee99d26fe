// Messages of any size between hosts, counted so that a failed command's can all be found.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "hosts/network.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {

// The tags of the data line.
inline constexpr int alarm_tag = 0;  // The command has failed on the sender's host.
inline constexpr int merge_tag = 1;
inline constexpr int first_rank_tag = 2;

struct Wire {
  explicit Wire(std::unique_ptr<Network> joined)
      : network(std::move(joined)), sent(network->hosts()), received(network->hosts()) {}

  // Says why, and has the launcher end every host.
  [[noreturn]] void end_job(std::string_view reason) const;

  std::unique_ptr<Network> network;
  std::vector<std::uint64_t> sent, received;  // Pieces on the data line, by host.
  std::atomic<std::uint64_t> bytes_sent = 0;
};

// MPI has no wait that sleeps, so its users poll. This is their nap, after so long without news.
Clock::duration nap_after(Clock::duration quiet);

// Some messages that are under way. Their memory must last until all have landed.
class Flight {
 public:
  // MPI counts in ints, so a message goes in pieces. The last one is shorter, and may be empty.
  static constexpr std::size_t piece_bytes = std::size_t{16} << 20;

  explicit Flight(Wire& wire) : wire_(&wire) {}

  void send(Address to, const void* data, std::size_t bytes);
  void receive(Address from, void* data, std::size_t bytes);
  void receive(const Network::Envelope& piece, void* data);
  bool landed();
  int awaited_host() const { return pieces_.back().address.host; }  // Unless all have landed.
  void recall();  // Cancels the receives that have not begun. They then count as landed.

 private:
  struct Piece {
    Network::Request request;
    Address address;
    bool incoming;
  };

  Wire* wire_;
  std::vector<Piece> pieces_;
};

}  // namespace tutti::detail
