// The master's thread that does the work at its host's gate, while the ranks go on computing. It
// also carries the news of a failure both ways, so that no host's ranks wait for ever.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "hosts/all_reduce.hpp"

namespace tutti::detail {

class ProxyThread {
 public:
  ProxyThread(Wire& wire, ControlBlock& control);  // The control block has a gate.
  ProxyThread(const ProxyThread&) = delete;
  ~ProxyThread();

  // The wire is the proxy thread's between these two.
  void begin(std::uint64_t command);
  bool end();  // True if the command is known to have failed.
  // Keeps it off the wire meanwhile.
  std::unique_lock<std::mutex> pause() { return std::unique_lock(mutex_); }

  // After a command has failed on any host: `recall`, and then `settled` until it is true.
  void recall();
  bool settled();

 private:
  enum class Kind : int { parcel, subtotal };
  struct Delivery {
    Flight flight;
    Channel* channel;
    int rank_state;
  };
  struct Client {  // One seat.
    AllReduce reduction;
    bool reducing = false;
    std::uint64_t calls = 0;     // Of its desk, when the channels were last looked at.
    std::vector<bool> taken_up;  // Its full channels that have a Delivery, two for each rank.
  };

  void serve();
  bool step();
  void sound_alarm_if_aborted();
  void take_up_parcels(int rank_state);
  bool finish_deliveries();
  bool advance_reduction(int rank_state);
  void start_reduction(int rank_state);
  int tag(Kind kind, int from, int to) const;

  Wire& wire_;
  ControlBlock& control_;
  ProxyQueues& proxy_queues_;
  Topology topology_;

  std::mutex mutex_;           // Guards all below, and the wire.
  std::uint64_t command_ = 0;  // Zero between commands.
  bool alarmed_ = false;
  bool closing_ = false;
  Flight alarm_{wire_};
  std::vector<Client> clients_;
  std::list<Delivery> deliveries_;
  std::thread thread_;
};

}  // namespace tutti::detail
