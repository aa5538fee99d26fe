// An all-reduce among some hosts, which never waits. Each host folds one share of the elements, in
// the order of the hosts, and sends it to the others. So all get the same bits, on every run, and a
// host sends less than twice the data however many there are. MPI_Iallreduce promises neither the
// order nor NaN, needs a communicator for each group, and cannot be given up.
#pragma once

#include <span>
#include <vector>

#include "hosts/wire.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

class AllReduce {
 public:
  struct Peer {
    int host;
    int tag_to, tag_from;
  };

  explicit AllReduce(Wire& wire) : flight(wire), host_(wire.network->host()) {}

  // Takes `peers` and `subtotals` as they then are. This host is among the peers.
  void start();
  bool advance();  // True once it is done.

  std::vector<Peer> peers;
  std::vector<Subtotal> subtotals;
  Flight flight;

 private:
  // The elements of one subtotal that one peer folds in this round, and their place in a message.
  struct Slice {
    const Subtotal& of;
    std::byte* data;
    std::int64_t count;
    std::size_t offset;

    std::span<float> floats() const {
      return {reinterpret_cast<float*>(data), static_cast<std::size_t>(count)};
    }
  };
  template <class Visit>
  std::size_t for_each_slice(std::size_t peer, Visit visit) const;
  std::span<std::byte> room(std::vector<std::byte>& buffer, std::size_t peer) const;
  void send_terms();
  void reduce_op(const Slice& slice);
  void send_totals();

  int host_;
  std::size_t own_ = 0;  // Among the peers.
  std::int64_t round_ = 0, rounds_ = 0;
  bool folded_ = false;
  // By peer: its share, first as this host's terms and then as totals; and its terms of our share.
  std::vector<std::vector<std::byte>> shares_, terms_;
  std::vector<const void*> addresses_;
};

}  // namespace tutti::detail
