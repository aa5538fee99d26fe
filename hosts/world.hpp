// The processes that a launcher started together, one for each host, as their masters see them.
// Every call here is made by all hosts in the same order.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hosts/proxy_thread.hpp"
#include "hosts/start_watch.hpp"

namespace tutti::detail {

class World {
 public:
  // Joins MPI the first time, so fork the supervisor before. Null if this process is on its own.
  // Throws Error if it was launched with others, but cannot reach them.
  static World* join(const Limits& limits);
  static bool has_joined();  // In this process.

  int host() const { return wire_.network->host(); }
  int hosts() const { return wire_.network->hosts(); }
  Wire& wire() { return wire_; }

  // The lock must be held for all that follows. There is one order of calls, whatever their teams.
  void lock();
  void unlock();
  Limits limits;

  // Throws Error on all hosts, naming two, unless all say the same. `deed` reads "calls f".
  void agree(const std::string& deed);
  // The rest may only follow an agreement, with nothing between that could fail on one host alone.
  std::vector<std::string> exchange(std::string_view own);  // By host.
  // Each byte must be zero on all hosts but those that have its value. Then all have it.
  void merge(std::span<const std::span<std::byte>> buffers);
  // After a command has failed: takes all its messages off the network.
  void clear_away(ProxyThread& proxy);

  // Ends the job for a host, if one is known, that has kept this one waiting too long.
  [[noreturn]] void time_out(std::optional<int> late_host);

 private:
  explicit World(std::unique_ptr<Network> network) : wire_(std::move(network)) {}
  static void leave(int status, void* world);
  // Calls `late_host` until it names none.
  void await(const std::function<std::optional<int>()>& late_host);
  template <class Body>
  void or_end_job(Body body);

  std::mutex mutex_;
  std::atomic<bool> locked_ = false;
  Wire wire_;
  AllReduce merging_{wire_};
  std::optional<std::string> parted_;  // Why there can be no more calls: a host has ended.
};

}  // namespace tutti::detail
