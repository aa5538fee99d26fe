#include "master/cluster/cluster.hpp"

#include <cstdlib>
#include <limits>

#include "core/storage.hpp"
#include "hosts/world.hpp"
#include "shmem/arena.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {
namespace {

using namespace std::chrono_literals;

// A host whose own worker has timed out gets this long to say so, before the others give it up.
constexpr auto time_to_sound_alarm = 500ms;
// It may then take this long to stop its workers.
constexpr std::chrono::milliseconds time_to_stop_workers = 20s;

std::chrono::milliseconds stall_warning_delay() {
  const char* text = std::getenv("TUTTI_STALL_WARNING");
  if (text == nullptr) return 60s;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end != '\0' || !(seconds > 0 && seconds < 1e9)) {
    fail("TUTTI_STALL_WARNING must be a positive number of seconds, not '", text, "'");
  }
  return std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000));
}

std::string describe_fork(const ForkOptions& options, DeviceKind device) {
  constexpr const char* names[] = {"automatic", "cpu", "cuda", "reference"};
  return cat("forks a team on ", names[static_cast<int>(device)], " with the seed ", options.seed,
             options.compress_gradients ? " and compressed gradients" : "");
}

void wait_at_least(WaitLimits& limits, std::chrono::milliseconds time) {
  if (limits.timeout) limits.timeout = std::max(*limits.timeout, time);
}

class MultiHostCluster final : public Cluster {
 public:
  MultiHostCluster(World& world, const WaitLimits& limits, const ForkOptions& options,
                   const HostResources& own)
      : Cluster({}, world.host(), stall_warning_delay()), world_(world), limits_(limits) {
    const std::scoped_lock locked(*this);
    allow_time_to_start();
    agree([&] { return describe_fork(options, own.device); });
    static int teams = 0;
    team_number_ = teams++;
    assignment_ = assign_devices(gather(own), world.host());
    queues_memory_ = Arena::instance().allocate(ProxyQueues::bytes_for(topology()));
    queues_ = &ProxyQueues::create(queues_memory_.get(), topology(), options.compress_gradients);
  }

  std::string on_this_host() const override { return cat(" on host ", world_.host()); }
  std::uint64_t bytes_sent() const override { return world_.transport().bytes_sent.load(); }

  void lock() override {
    world_.lock();
    world_.limits = limits_;
  }
  void unlock() override { world_.unlock(); }
  void allow_time_to_start() override { wait_at_least(world_.limits, least_time_to_start); }

  void agree(const Fingerprint& fingerprint) override {
    std::string text = fingerprint.text();
    if (team_number_ > 0) text += cat(" in team ", team_number_);
    if (refusals_ > 0) text += cat(" after ", counted(std::exchange(refusals_, 0), "failed call"));
    world_.agree(text);
  }
  void note_refusal() override { ++refusals_; }
  void end_job_if_awaited(const std::string& reason) override {
    world_.transport().end_job(reason);
  }

  Array broadcast(const std::string& name, const Array& value) override {
    Array first = uninitialized(value.dtype(), value.shape());
    Merge bytes;
    add_to_merge(bytes, {data_of(first), bytes_of(first)});
    if (is_here(0)) copy_bytes(data_of(first), data_of(value), bytes_of(value));
    agree([&] { return cat("gives '", name, "' a value of ", value.dtype(), value.shape()); });
    merge(bytes);
    return first;
  }

  // World::merge needs each byte to be zero on the hosts that do not have its value.
  void add_to_merge(Merge& buffers, std::span<std::byte> buffer) override {
    std::ranges::fill(buffers.emplace_back(buffer), std::byte{});
  }
  void merge(const Merge& buffers) override { world_.merge(buffers); }

  // A reading of another host's clock seems late by the journey plus this clock's lead over that
  // one. So host 0's readings are late here by journey + lead, and ours are late there by
  // journey - lead. The quickest journeys each way are about equal: half the difference is the
  // lead.
  std::chrono::nanoseconds clock_lead() override {
    std::vector<std::int64_t> lateness(world_.hosts(), std::numeric_limits<std::int64_t>::max());
    for (int round = 0; round < 32; ++round) {
      const std::vector<std::int64_t> readings = gather(nanoseconds_at());
      const std::int64_t arrival = nanoseconds_at();
      for (std::size_t host = 0; host < readings.size(); ++host)
        lateness[host] = std::min(lateness[host], arrival - readings[host]);
    }
    return std::chrono::nanoseconds((lateness[0] - gather(lateness)[0][world_.host()]) / 2);
  }

  ProxyQueues* proxy_queues() const override { return queues_; }
  std::shared_ptr<void> start_proxy(ControlBlock& control) override {
    auto proxy = std::make_shared<ProxyThread>(world_.transport(), control);
    proxy_ = proxy.get();
    return proxy;
  }
  void begin_command(std::uint64_t command) override { proxy_->begin(command); }
  void check_timeout(Clock::duration waited) override {
    const auto so_far = std::chrono::duration_cast<std::chrono::milliseconds>(waited);
    if (!world_.limits.timeout || so_far - time_to_sound_alarm < *world_.limits.timeout) return;
    const auto paused = proxy_->pause();
    world_.time_out({});
  }
  void end_command() override {
    if (proxy_->end()) wait_at_least(world_.limits, time_to_stop_workers);
  }
  std::optional<Failure> settle(std::optional<Failure> own) override {
    std::optional<Failure> worst;
    for (const Failure& failure : gather(own.value_or(Failure()))) {
      if (failure.kind > (worst ? worst->kind : Failure::Kind::none)) worst = failure;
    }
    if (worst) world_.drain_failed_command(*proxy_);
    return worst;
  }
  bool sees_all_ranks() const override { return false; }
  bool can_spawn_workers(bool supervisor_alive) override {
    return std::ranges::min(gather<int>(supervisor_alive)) != 0;
  }

 private:
  std::vector<std::string> exchange(const std::string& own) override {
    return world_.exchange(own);
  }

  World& world_;
  WaitLimits limits_;
  int team_number_ = 0;  // Tells this team's fingerprints from those of the process's other teams.
  int refusals_ = 0;
  Block queues_memory_;
  ProxyQueues* queues_ = nullptr;
  ProxyThread* proxy_ = nullptr;  // The WorkerPool owns it.
};

}  // namespace

std::unique_ptr<Cluster> join_cluster(const ForkOptions& options, const HostResources& own) {
  const WaitLimits limits{options.timeout, stall_warning_delay()};
  WaitLimits to_start = limits;
  wait_at_least(to_start, least_time_to_start);
  if (World* world = World::join(to_start))
    return std::make_unique<MultiHostCluster>(*world, limits, options, own);
  return std::make_unique<Cluster>(assign_devices({&own, 1}, 0), 0, stall_warning_delay());
}

}  // namespace tutti::detail
