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

constexpr std::string_view farewell = "has ended";
constexpr std::string_view failure = "has ended with status ";
// A program that fails waits so long for the others to come and hear of it.
constexpr auto time_to_report_failure = 10s;

constexpr const char* launch_advice =
    "use the mpirun of the MPI that tutti was built with, or srun with --mpi=pmix for Open MPI and "
    "--mpi=pmi2 for MPICH";

// The process that has joined. A forked child inherits the launcher's variables, but is no host.
std::atomic<int> world_owner = 0;

std::unique_ptr<Network> reach_others(const Launcher& launcher, const Limits& limits) {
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
  const StartWatch watch(limits);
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

// One host's message in an exchange, whose length shows only as its pieces arrive.
class Incoming {
 public:
  Incoming(Wire& wire, int host) : wire_(wire), flight_(wire), host_(host) {}

  bool arrives_in(std::string& text) {
    while (flight_.landed()) {
      if (ended_) return true;
      const auto piece = wire_.network->probe({Line::control, host_, 0});
      if (!piece) break;
      text.resize(text.size() + piece->bytes);
      flight_.receive(*piece, &text[text.size() - piece->bytes]);
      ended_ = std::cmp_less(piece->bytes, Flight::piece_bytes);
    }
    return false;
  }

 private:
  Wire& wire_;
  Flight flight_;
  int host_;
  bool ended_ = false;
};

}  // namespace

bool World::has_joined() { return world_owner.load() == process_id(); }

World* World::join(const Limits& limits) {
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

// Without MPI_Finalize the launcher takes an exit for a failure, and ends the other hosts.
void World::leave(int status, void* world) {
  World& self = *static_cast<World*>(world);
  if (self.locked_.load()) return;  // In the middle of a call it cannot leave in good order.
  const std::scoped_lock lock(self);
  std::cout.flush();
  std::fflush(nullptr);
  // Host 0 may have much left to write.
  self.limits = {status == 0 ? std::nullopt : std::optional(time_to_report_failure), {}};
  if (!self.parted_) self.exchange(status == 0 ? cat(farewell) : cat(failure, status));
  self.parted_ = "the program is ending, and has left MPI";
  self.wire_.network->finish();
}

// A host that fails halfway through these is out of step with the others for good.
template <class Body>
void World::or_end_job(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    wire_.end_job(error.what());
  }
}

void World::await(const std::function<std::optional<int>()>& late_host) {
  Clock::duration waited{};
  bool warned = false;
  for (auto last = Clock::now(); const std::optional<int> host = late_host();) {
    const auto nap = nap_after(waited);
    nap == Clock::duration() ? std::this_thread::yield() : std::this_thread::sleep_for(nap);
    const auto now = Clock::now();  // A long gap means Ctrl-Z or a debugger.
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
  wire_.end_job(cat("timed out: it waited ", in_seconds(*limits.timeout), " s for ",
                    late_host ? cat("host ", *late_host) : "another host",
                    ", which is lost, cut off or too slow"));
}

void World::agree(const std::string& deed) {
  if (parted_) fail(*parted_);
  const std::vector<std::string> deeds = exchange(deed);
  const auto has_ended = [](const std::string& each) { return each.starts_with(farewell); };
  auto other = std::ranges::find_if(deeds, has_ended);
  const bool parted = other != deeds.end();
  if (other == deeds.end() || other == deeds.begin())
    other = std::ranges::find_if(deeds, [&](const std::string& each) { return each != deeds[0]; });
  if (other == deeds.end()) return;
  const bool failed =
      std::ranges::any_of(deeds, [](const std::string& each) { return each.starts_with(failure); });
  const std::string message =
      cat(failed ? "another host has failed, and its own message says why: "
                 : "every host must make the same calls, on the same data, but ",
          "host 0 ", deeds[0], ", while host ", other - deeds.begin(), ' ', *other);
  if (parted) parted_ = message;
  fail(message);
}

std::vector<std::string> World::exchange(std::string_view own) {
  std::vector<std::string> all;
  or_end_job([&] {
    all.resize(hosts());
    all[host()] = own;
    Flight outgoing(wire_);
    for (int turn = 1; turn < hosts(); ++turn)
      outgoing.send({Line::control, (host() + turn) % hosts(), 0}, own.data(), own.size());
    // Not one after another: a long message leaves its sender only once it is being received.
    std::vector<Incoming> incoming;
    incoming.reserve(hosts());
    for (int from = 0; from < hosts(); ++from) incoming.emplace_back(wire_, from);
    await([&] {
      std::optional<int> late;
      for (int from = hosts() - 1; from >= 0; --from) {
        if (from != host() && !incoming[from].arrives_in(all[from])) late = from;
      }
      return late || outgoing.landed() ? late : outgoing.awaited_host();
    });
  });
  return all;
}

void World::merge(std::span<const std::span<std::byte>> buffers) {
  or_end_job([&] {
    merging_.peers.clear();
    for (int each = 0; each < hosts(); ++each)
      merging_.peers.push_back({each, merge_tag, merge_tag});
    merging_.subtotals.clear();
    for (const std::span<std::byte> buffer : buffers)
      merging_.subtotals.push_back({buffer.data(), std::ssize(buffer), DType::u8, ReduceOp::max});
    merging_.start();
    await([&] {
      return merging_.advance() ? std::nullopt : std::optional(merging_.flight.awaited_host());
    });
  });
}

// A send cannot be cancelled, so each host learns how many pieces were sent to it, and receives
// those that nobody asked for.
void World::clear_away(ProxyThread& proxy) {
  or_end_job([&] {
    proxy.recall();
    Writer counts;
    counts(wire_.sent);
    std::vector<std::uint64_t> due;
    for (const std::string& theirs : exchange(counts.bytes()))
      due.push_back(Reader(theirs).get<std::vector<std::uint64_t>>()[host()]);
    std::vector<std::byte> bin;
    Flight stray(wire_);
    await([&]() -> std::optional<int> {
      const bool settled = proxy.settled();
      while (stray.landed() && wire_.received != due) {
        const auto piece = wire_.network->probe({Line::data, Address::any, Address::any});
        if (!piece) break;
        bin.resize(piece->bytes);
        stray.receive(*piece, bin.data());
      }
      const auto late = std::ranges::mismatch(due, wire_.received).in1;
      if (late != due.end()) return static_cast<int>(late - due.begin());
      return settled ? std::nullopt : std::optional(host() == 0 ? 1 : 0);
    });
  });
}

}  // namespace tutti::detail
