#include "hosts/world.hpp"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "core/archive.hpp"
#include "core/process.hpp"
#include "hosts/launcher.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

// What a host sends in an agreement starts with one of these. The text that follows is its
// fingerprint, or says how its program ended.
enum class HostStatus : char { running, exited, failed };

std::string with_status(HostStatus status, const std::string& text) {
  return static_cast<char>(status) + text;
}
HostStatus status_of(const std::string& sent) { return static_cast<HostStatus>(sent[0]); }

// A program that fails waits this long for the other hosts to come and hear of it.
constexpr auto time_to_report_failure = 10s;

constexpr const char* launch_advice =
    "use the mpirun of the MPI that tutti was built with, or srun with --mpi=pmix for Open MPI and "
    "--mpi=pmi2 for MPICH";

// The id of the process that has joined. A forked child inherits the launcher's variables, but is
// not a host.
std::atomic<int> world_owner = 0;

std::unique_ptr<Network> reach_others(const Launcher& launcher, const WaitLimits& limits) {
  const auto refuse = [&](const auto&... cause) {
    fail("a launcher started this process (", launcher.variable, " is set), but ", cause...,
         ". To make each process a team of its own, set TUTTI_ALONE=1");
  };
  if (!launcher.serves_mpi) refuse("it has not set up MPI; ", launch_advice);
  const MpiEntry* entry = nullptr;
  try {
    entry = static_cast<const MpiEntry*>(mpi_plugin.symbol("tutti_mpi_entry"));
  } catch (const Error& error) {
    refuse(error.what());
  }
  const InitWatchdog watch(limits);
  std::unique_ptr<Network> network = entry->join();
  const int launched =
      launcher.processes.value_or(std::max(launcher.least_processes, network->hosts()));
  if (launched != network->hosts())
    refuse("MPI sees ", network->hosts(), " of its ", launched, " processes; ", launch_advice);
  return network;
}

double in_seconds(std::chrono::milliseconds time) {
  return std::chrono::duration<double>(time).count();
}

// Receives one host's message in an exchange. Its length is not known until the last chunk comes.
class Incoming {
 public:
  Incoming(HostTransport& transport, int host)
      : transport_(transport), requests_(transport), host_(host) {}

  // Appends the chunks that have come to `text`, and returns whether the message is complete.
  bool receive_into(std::string& text) {
    while (requests_.test_all()) {
      if (ended_) return true;
      const auto chunk = transport_.network->probe({Plane::control, host_, 0});
      if (!chunk) break;
      text.resize(text.size() + chunk->bytes);
      requests_.receive(*chunk, &text[text.size() - chunk->bytes]);
      ended_ = std::cmp_less(chunk->bytes, RequestSet::chunk_bytes);
    }
    return false;
  }

 private:
  HostTransport& transport_;
  RequestSet requests_;
  int host_;
  bool ended_ = false;
};

}  // namespace

bool World::has_joined() { return world_owner.load() == process_id(); }

World* World::join(const WaitLimits& limits) {
  static std::mutex joining;
  static World* world = nullptr;  // Never destroyed: a static Team may outlive it.
  const auto launcher = find_launcher();
  if (!launcher || launcher->processes == 1) return nullptr;
  const std::scoped_lock lock(joining);
  if (world == nullptr) {
    world = new World(reach_others(*launcher, limits));
    world_owner.store(process_id());
    on_exit([](int status, void* self) { has_joined() ? leave(status, self) : void(); }, world);
  }
  return has_joined() && world->hosts() > 1 ? world : nullptr;
}

void World::lock() {
  mutex_.lock();
  locked_.store(true);
}

void World::unlock() {
  locked_.store(false);
  mutex_.unlock();
}

// This runs at exit. It answers the other hosts' next `agree` with the news that this program has
// ended, and leaves MPI. Without MPI_Finalize the launcher would take the exit for a failure, and
// end the other hosts.
void World::leave(int status, void* world) {
  World& self = *static_cast<World*>(world);
  if (self.locked_.load()) return;  // In the middle of a call the hosts are not in step.
  const std::scoped_lock lock(self);
  std::cout.flush();
  std::fflush(nullptr);
  // After a success there is no timeout, since host 0 may have much left to write.
  self.limits = {status == 0 ? std::nullopt : std::optional(time_to_report_failure), {}};
  const std::string how = status == 0 ? "has ended" : cat("has ended with status ", status);
  if (!self.ended_error_)
    self.exchange(with_status(status == 0 ? HostStatus::exited : HostStatus::failed, how));
  self.ended_error_ = "the program is ending, and has left MPI";
  self.transport_.network->finish();
}

// Runs a collective operation, and ends the job if it throws. A host that fails halfway through one
// is out of step with the others for good.
template <class Body>
void World::or_end_job(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    transport_.end_job(error.what());
  }
}

void World::await(const std::function<std::optional<int>()>& late_host) {
  Clock::duration waited{};
  bool warned = false;
  for (auto last = Clock::now(); const std::optional<int> host = late_host();) {
    const auto pause = poll_interval(waited);
    pause == Clock::duration() ? std::this_thread::yield() : std::this_thread::sleep_for(pause);
    // A long gap means Ctrl-Z or a debugger, and is not counted.
    const auto now = Clock::now();
    waited += std::min<Clock::duration>(now - std::exchange(last, now), 100ms);
    const auto so_far = std::chrono::duration_cast<std::chrono::milliseconds>(waited);
    if (limits.timeout && so_far >= *limits.timeout) time_out(host);
    if (!limits.warning || so_far < *limits.warning || std::exchange(warned, true)) continue;
    std::cerr << cat("tutti: warning: host ", this->host(), " has waited ",
                     in_seconds(*limits.warning), " s for host ", *host,
                     "; ForkOptions::timeout makes this an error\n");
  }
}

void World::time_out(std::optional<int> late_host) {
  if (hosts() == 2) late_host = 1 - host();
  transport_.end_job(cat("timed out: it waited ", in_seconds(*limits.timeout), " s for ",
                         late_host ? cat("host ", *late_host) : "another host",
                         ", which is lost, cut off or too slow"));
}

void World::agree(const std::string& fingerprint) {
  if (ended_error_) fail(*ended_error_);
  const auto all = exchange(with_status(HostStatus::running, fingerprint));
  // The message compares host 0 with a host that has ended or, failing that, one that differs.
  const auto has_ended = [](const auto& each) { return status_of(each) != HostStatus::running; };
  auto other = std::ranges::find_if(all, has_ended);
  const bool any_ended = other != all.end();
  if (other == all.end() || other == all.begin())
    other = std::ranges::find_if(all, [&](const std::string& each) { return each != all[0]; });
  if (other == all.end()) return;
  const bool failed = std::ranges::count(all, HostStatus::failed, status_of) > 0;
  const std::string message =
      cat(failed ? "another host has failed, and its own message says why: "
                 : "every host must make the same calls, on the same data, but ",
          "host 0 ", all[0].substr(1), ", while host ", other - all.begin(), ' ', other->substr(1));
  if (any_ended) ended_error_ = message;
  fail(message);
}

std::vector<std::string> World::exchange(std::string_view own) {
  std::vector<std::string> all;
  or_end_job([&] {
    all.resize(hosts());
    all[host()] = own;
    RequestSet outgoing(transport_);
    for (int turn = 1; turn < hosts(); ++turn)
      outgoing.send({Plane::control, (host() + turn) % hosts(), 0}, own.data(), own.size());
    // All receives progress together, since a long message leaves its sender only while it is being
    // received.
    std::vector<Incoming> incoming;
    incoming.reserve(hosts());
    for (int from = 0; from < hosts(); ++from) incoming.emplace_back(transport_, from);
    await([&] {
      std::optional<int> late;
      for (int from = hosts() - 1; from >= 0; --from) {
        if (from != host() && !incoming[from].receive_into(all[from])) late = from;
      }
      return late || outgoing.test_all() ? late : outgoing.awaited_host();
    });
  });
  return all;
}

void World::merge(std::span<const std::span<std::byte>> buffers) {
  or_end_job([&] {
    merging_.peers.clear();
    for (int each = 0; each < hosts(); ++each)
      merging_.peers.push_back({{Plane::data, each, merge_tag}, {Plane::data, each, merge_tag}});
    merging_.partials.clear();
    for (const std::span<std::byte> buffer : buffers)
      merging_.partials.push_back({buffer.data(), std::ssize(buffer), DType::u8, ReduceOp::max});
    merging_.start();
    await([&] {
      return merging_.advance() ? std::nullopt : std::optional(merging_.requests.awaited_host());
    });
  });
}

// A send cannot be cancelled. So each host learns how many chunks the others have sent to it, and
// receives and discards those that no receive has matched.
void World::drain_failed_command(ProxyThread& proxy) {
  or_end_job([&] {
    proxy.cancel_pending();
    Writer counts;
    counts(transport_.sent);
    std::vector<std::uint64_t> due;
    for (const std::string& theirs : exchange(counts.bytes()))
      due.push_back(Reader(theirs).get<std::vector<std::uint64_t>>()[host()]);
    std::vector<std::byte> discarded;
    RequestSet stray(transport_);
    await([&]() -> std::optional<int> {
      const bool idle = proxy.idle();
      while (stray.test_all() && transport_.received != due) {
        const auto chunk = transport_.network->probe({Plane::data, Address::any, Address::any});
        if (!chunk) break;
        discarded.resize(chunk->bytes);
        stray.receive(*chunk, discarded.data());
      }
      const auto late = std::ranges::mismatch(due, transport_.received).in1;
      if (late != due.end()) return static_cast<int>(late - due.begin());
      return idle ? std::nullopt : std::optional(host() == 0 ? 1 : 0);
    });
  });
}

}  // namespace tutti::detail
