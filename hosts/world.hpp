// The World is the set of processes that a launcher started together, as in MPI_COMM_WORLD. Each is
// the master of one host, and all run the same program. Through the World they check that they make
// the same calls, and exchange small results. The ranks' own data goes through the proxy thread.
//
// Every operation here is collective: all hosts must make the same ones in the same order.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hosts/init_watchdog.hpp"
#include "hosts/proxy_thread.hpp"

namespace tutti::detail {

class World {
 public:
  // Returns the process's World, or null if the process is on its own. The first call starts MPI,
  // after which a fork is not safe, so fork the supervisor first. Throws Error if the process was
  // launched with others but cannot reach them.
  static World* join(const WaitLimits& limits);
  static bool has_joined();  // Whether this process, and not a parent of it, has started MPI.

  int host() const { return transport_.network->host(); }
  int hosts() const { return transport_.network->hosts(); }
  HostTransport& transport() { return transport_; }

  // The lock must be held for all that follows, because the calls of all teams in a process share
  // one order.
  void lock();
  void unlock();
  WaitLimits limits;

  // Checks that all hosts are about to do the same thing. The fingerprint describes it as a phrase,
  // such as "calls f". If two differ, or a host's program has ended, every host throws an Error
  // that names two hosts.
  void agree(const std::string& fingerprint);
  // The next three may only follow `agree`, with nothing in between that could fail on one host
  // alone. `exchange` is an all-gather: it returns every host's bytes, indexed by host.
  std::vector<std::string> exchange(std::string_view own);
  // Gives every host the bytes that only some have. A host must hold zeros wherever it lacks the
  // value, so that an all-reduce by maximum fills them in.
  void merge(std::span<const std::span<std::byte>> buffers);
  // Takes all messages of a failed command off the network, so that none can match a later receive.
  void drain_failed_command(ProxyThread& proxy);

  // Ends the job because a host, which is named if it is known, has kept this one waiting too long.
  [[noreturn]] void time_out(std::optional<int> late_host);

 private:
  explicit World(std::unique_ptr<Network> network) : transport_(std::move(network)) {}
  static void leave(int status, void* world);
  // Polls `late_host` until it returns nothing, within `limits`. It returns a host that is awaited.
  void await(const std::function<std::optional<int>()>& late_host);
  template <class Body>
  void or_end_job(Body body);

  std::mutex mutex_;
  std::atomic<bool> locked_ = false;
  HostTransport transport_;
  AllReduce merging_{transport_};
  // Once a host has ended, the error that all later calls get.
  std::optional<std::string> ended_error_;
};

}  // namespace tutti::detail
