// A non-blocking all-reduce between hosts, as a reduce-scatter and then an all-gather. The proxy
// thread drives one for each rank, and World::merge has another. For three hosts:
//   at the start    host 0 has [a0 a1 a2], host 1 [b0 b1 b2] and host 2 [c0 c1 c2]
//   reduce-scatter  host i receives share i from the others, and computes ti = ai + bi + ci
//   all-gather      host i sends ti to the others, so that all have [t0 t1 t2]
//
// Each share is reduced by one host, in the order of the hosts, so all get the same bits on every
// run. Each of n hosts sends (n - 1) / n of the data in either phase, so less than twice the data
// in all. MPI_Iallreduce would not do: it promises neither the order nor to keep NaN, needs a
// communicator for each group, and cannot be cancelled.
#pragma once

#include <span>
#include <vector>

#include "hosts/transport.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

class AllReduce {
 public:
  explicit AllReduce(HostTransport& transport)
      : requests(transport), host_(transport.network->host()) {}

  // Starts to reduce `partials` among `peers`, which the caller fills in first. This host must be
  // one of the peers, and all must list the same hosts in the same order.
  void start();
  // Does what it can without waiting. Returns true once the results are in place.
  bool advance();

  std::vector<Route> peers;
  std::vector<PartialResult> partials;
  RequestSet requests;

 private:
  // The elements of one partial result that one peer reduces in this round, with their offset in
  // the message that carries that peer's share.
  struct Slice {
    const PartialResult& of;
    std::byte* data;
    std::int64_t count;
    std::size_t offset;

    std::span<float> floats() const {
      return {reinterpret_cast<float*>(data), static_cast<std::size_t>(count)};
    }
  };
  template <class Visit>
  std::size_t for_each_slice(std::size_t peer, Visit visit) const;
  std::span<std::byte> reserve(std::vector<std::byte>& buffer, std::size_t peer) const;
  void start_reduce_scatter();
  void reduce_slice(const Slice& slice);
  void start_all_gather();

  int host_;
  std::size_t own_ = 0;  // This host's index in `peers`.
  std::int64_t round_ = 0, rounds_ = 0;
  bool reduced_ = false;  // Whether this round has reached its all-gather.
  // Message buffers, indexed by peer. `shares_` holds that peer's share: first this host's terms of
  // it, and later its totals. `terms_` holds that peer's terms of this host's share.
  std::vector<std::vector<std::byte>> shares_, terms_;
  std::vector<const void*> addresses_;
};

}  // namespace tutti::detail
