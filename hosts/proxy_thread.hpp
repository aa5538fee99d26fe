// The proxy thread runs in the master's process. It serves the ProxyQueues of its host, sending and
// receiving for the ranks while they go on computing, as NCCL's proxy thread does for a GPU.
//
// It also spreads aborts, so that no host's ranks wait for ever. If the command is aborted here, it
// sends every other host an empty message with `abort_tag`. If it finds such a message, it aborts
// the command here. Either way it then starts no more work, and World::drain_failed_command cleans
// up what was under way.
#pragma once

#include <list>
#include <mutex>
#include <thread>

#include "hosts/all_reduce.hpp"

namespace tutti::detail {

class ProxyThread {
 public:
  // `control` must have proxy queues.
  ProxyThread(HostTransport& transport, ControlBlock& control);
  ProxyThread(const ProxyThread&) = delete;
  ~ProxyThread();

  // The master calls these around each command. In between, the proxy thread owns the transport.
  void begin(std::uint64_t command);
  bool end();  // Returns true if the command is known to have failed.
  // Keeps the proxy thread off the transport for as long as the lock is held.
  std::unique_lock<std::mutex> pause() { return std::unique_lock(mutex_); }

  // After a command has failed on any host, the master calls `cancel_pending`, and then polls
  // `idle` until no request of the proxy thread is left.
  void cancel_pending();
  bool idle();

 private:
  enum class Kind : int { message, partial };
  // The network requests for one full channel.
  struct PendingMessage {
    RequestSet requests;
    Channel* channel;
    int local_rank;
  };
  struct Client {  // What the proxy thread keeps for one local rank.
    AllReduce reduction;
    bool reducing = false;
    std::uint64_t channel_fills = 0;  // The rank's count at the last scan.
    std::vector<bool> started;        // Which of the rank's channels have a PendingMessage.
  };

  void serve();
  bool step();
  void broadcast_abort();
  void start_messages(int local_rank);
  bool finish_messages();
  bool advance_reduction(int local_rank);
  void start_reduction(int local_rank);
  Route route(Kind kind, int local_rank, int peer) const;

  HostTransport& transport_;
  ControlBlock& control_;
  ProxyQueues& proxy_queues_;
  Topology topology_;

  std::mutex mutex_;           // Guards all that follows, and the transport.
  std::uint64_t command_ = 0;  // Zero between commands.
  // Whether the other hosts have been told of an abort, or have sent one.
  bool abort_known_ = false;
  bool closing_ = false;
  RequestSet abort_messages_{transport_};
  std::vector<Client> clients_;
  std::list<PendingMessage> pending_;
  std::thread thread_;
};

}  // namespace tutti::detail
