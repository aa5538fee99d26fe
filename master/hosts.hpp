// A team's dealings with its other hosts. Every host runs the whole program, and keeps the books of
// all ranks, but has memory only for its own. With one host, all of this does nothing.
#pragma once

#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/archive.hpp"
#include "master/allotment.hpp"
#include "master/deed.hpp"
#include "shmem/arena.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

class ProxyThread;
class World;

// How a command went wrong.
struct Failure {
  // From the least grave. A rank that abandons its collectives for a cancel may make others fail.
  enum class Kind : std::uint8_t { none, error, cancelled, lost };

  Kind kind = Kind::none;
  int rank = 0;
  std::string message;
  static auto fields(auto& s) { return std::tie(s.kind, s.rank, s.message); }
};

class Hosts {
 public:
  // Meets the others. The supervisor must have been forked, as that is not safe afterwards.
  Hosts(const ForkOptions& options, Offer offer);
  Hosts(const Hosts&) = delete;
  ~Hosts();

  bool several() const { return world_ != nullptr; }
  const Allotment& allotment() const { return allotment_; }
  Topology topology() const { return {allotment_.starts, host_}; }
  bool is_here(int rank) const { return topology().is_here(rank); }
  std::chrono::milliseconds stall_warning() const { return stall_warning_; }
  std::uint64_t bytes_sent() const;

  // All that follows needs the lock.
  void lock();
  void unlock();
  void allow_time_to_start();  // Until the lock is released.

  // Throws Error unless every host is about to do the same. `deed()` reads "calls f on 3 rows".
  template <class Deed>
  void agree(Deed&& deed) {
    if (several()) agree_on(deed());
  }
  // Notes an operation that threw. If it did so on this host alone, the next agreement fails.
  void note_refusal() { ++refusals_; }
  // These three follow an agreement, with nothing between that could throw on one host alone.
  template <class T>
  std::vector<T> gather(const T& own) {  // By host.
    if (!several()) return {own};
    Writer writer;
    writer(own);
    std::vector<T> all;
    for (const std::string& bytes : exchange(writer.bytes())) all.push_back(Reader(bytes).get<T>());
    return all;
  }
  // Each byte must be zero on all hosts but those that have its value. Then all have it.
  void merge(std::span<const std::span<std::byte>> buffers);
  // How far this host's steady clock is ahead of host 0's, to within half a quick round trip.
  std::chrono::nanoseconds clock_lead();

  // For the Crew.
  ProxyQueues* proxy_queues() const { return proxy_queues_; }
  void attach(ControlBlock& control);
  void begin_command(std::uint64_t command);
  void watch(Clock::duration waited);  // Ends the job if the ranks have waited too long.
  void end_command();
  // Returns the same on every host: the gravest, and of those the lowest rank's.
  std::optional<Failure> settle(std::optional<Failure> own);
  [[noreturn]] void end_job(const std::string& reason);

 private:
  void agree_on(std::string deed);
  std::vector<std::string> exchange(const std::string& own);

  World* world_ = nullptr;
  int host_ = 0;
  int team_number_ = 0;
  int refusals_ = 0;
  std::optional<std::chrono::milliseconds> timeout_;
  std::chrono::milliseconds stall_warning_;
  Allotment allotment_;
  Block proxy_queues_memory_;
  ProxyQueues* proxy_queues_ = nullptr;
  std::unique_ptr<ProxyThread> proxy_;
};

// Starting many processes, or a GPU, takes longer than a step.
inline constexpr std::chrono::milliseconds least_time_to_start = std::chrono::minutes(2);

}  // namespace tutti::detail
