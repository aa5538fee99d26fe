// The hosts that a team spans. Under mpirun or srun every host runs the whole program, and its
// master tracks the shapes and owners of all ranks' values, but has memory only for its own ranks.
//
// The rest of the master is written as if there were always several hosts, and `join_cluster` is
// the one place that decides. Cluster itself is the implementation for a single host, where nearly
// every step does nothing. MultiHostCluster (cluster.cpp) overrides the steps to go through MPI.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/archive.hpp"
#include "master/cluster/device_assignment.hpp"
#include "master/cluster/fingerprint.hpp"
#include "shmem/control_block.hpp"
#include "shmem/topology.hpp"

namespace tutti::detail {

// How a command went wrong, in a form that can be sent to other hosts.
struct Failure {
  // The later kinds take precedence. A cancel comes before an error because a rank that abandons
  // its collectives for the cancel may make others fail.
  enum class Kind : std::uint8_t { none, error, cancelled, lost, restart_failed };

  Kind kind = Kind::none;
  int rank = 0;
  std::string message;
  std::string backtrace{};  // Set if a lost worker crashed.
  static auto fields(auto& s) { return std::tie(s.kind, s.rank, s.message, s.backtrace); }
};

// Starting many processes, or a GPU, takes longer than a step, so a shorter timeout gives way.
inline constexpr std::chrono::milliseconds least_time_to_start = std::chrono::minutes(2);

class Cluster {
 public:
  // Buffers that have been filled partly on one host and partly on another.
  using Merge = std::vector<std::span<std::byte>>;

  Cluster(DeviceAssignment assignment, int host, std::chrono::milliseconds stall_warning)
      : assignment_(std::move(assignment)), host_(host), stall_warning_(stall_warning) {}
  Cluster(const Cluster&) = delete;
  virtual ~Cluster() = default;

  const DeviceAssignment& assignment() const { return assignment_; }
  Topology topology() const { return {assignment_.starts, host_}; }
  bool is_here(int rank) const { return topology().is_here(rank); }
  int first_rank() const { return assignment_.starts[host_]; }
  int local_size() const { return topology().ranks_on(host_); }
  std::chrono::milliseconds stall_warning() const { return stall_warning_; }
  virtual std::string on_this_host() const { return ""; }  // " on host 2", for messages.
  virtual std::uint64_t bytes_sent() const { return 0; }

  // All teams of a process share one connection. Everything below needs this lock on it.
  virtual void lock() {}
  virtual void unlock() {}
  virtual void allow_time_to_start() {}  // Lengthens the timeout until the lock is released.

  // Throws Error on every host unless all are about to do the same.
  virtual void agree(const Fingerprint& /*fingerprint*/) {}
  // Notes an operation that threw. If it did so on this host alone, the next agreement fails.
  virtual void note_refusal() {}
  // For an error that this host cannot tell the others, while they wait for it: ends the whole job.
  virtual void end_job_if_awaited(const std::string& /*reason*/) {}
  // Returns host 0's `value`, which is meant for the variable `name`. It makes its own agreement.
  virtual Array broadcast(const std::string& /*name*/, const Array& value) { return value; }

  // Gathers and merges must follow an agreement, with nothing between that could throw on one host
  // alone. This one returns every host's value, by host.
  template <class T>
  std::vector<T> gather(T own) {
    std::vector<T> all;
    if (sees_all_ranks()) {  // This saves serializing it.
      all.push_back(std::move(own));
      return all;
    }
    Writer writer;
    writer(own);
    for (const std::string& bytes : exchange(writer.bytes())) all.push_back(Reader(bytes).get<T>());
    return all;
  }
  // Returns the hosts' lists end to end, so lists by local rank become one by rank.
  template <class T>
  std::vector<T> concatenate(std::vector<T> own) {
    std::vector<T> all;
    for (std::vector<T>& theirs : gather(std::move(own)))
      std::ranges::move(theirs, std::back_inserter(all));
    return all;
  }
  // A buffer is listed before anything is written to it. Each host then writes the bytes that it
  // has, and `merge` gives every host all of them.
  virtual void add_to_merge(Merge& /*merge*/, std::span<std::byte> /*buffer*/) {}
  virtual void merge(const Merge& /*merge*/) {}
  // How far this host's steady clock is ahead of host 0's, to within half a quick round trip.
  virtual std::chrono::nanoseconds clock_lead() { return {}; }

  // The rest is for the WorkerPool. A proxy thread carries the ranks' collectives between hosts.
  virtual ProxyQueues* proxy_queues() const { return nullptr; }
  // The thread runs until the returned handle is destroyed.
  virtual std::shared_ptr<void> start_proxy(ControlBlock& /*control*/) { return nullptr; }
  virtual void begin_command(std::uint64_t /*command*/) {}
  virtual void check_timeout(Clock::duration /*waited*/) {}  // Ends the job if a host is too late.
  virtual void end_command() {}
  // Returns the same on every host: the gravest failure, and among equals the lowest rank's.
  virtual std::optional<Failure> settle(std::optional<Failure> own) { return own; }
  // Whether this host's ranks are all there is, so that what they show is true of the team. If not,
  // only `settle` tells how a command went, and a rank that waits may be waiting for another host.
  virtual bool sees_all_ranks() const { return true; }
  // Whether every host has a supervisor, or can fork a new one.
  virtual bool can_spawn_workers(bool /*supervisor_alive*/) { return true; }

 protected:
  virtual std::vector<std::string> exchange(const std::string& own) { return {own}; }

  DeviceAssignment assignment_;

 private:
  int host_;
  std::chrono::milliseconds stall_warning_;
};

// Meets the other hosts, if a launcher started any. The supervisor must have been forked already,
// since a fork is not safe once MPI has started.
std::unique_ptr<Cluster> join_cluster(const ForkOptions& options, const HostResources& own);

}  // namespace tutti::detail
