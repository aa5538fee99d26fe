#include "master/hosts.hpp"

#include <cstdlib>
#include <limits>

#include "hosts/world.hpp"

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

void wait_at_least(Limits& limits, std::chrono::milliseconds time) {
  if (limits.timeout) limits.timeout = std::max(*limits.timeout, time);
}

}  // namespace

Hosts::Hosts(const ForkOptions& options, Offer offer)
    : timeout_(options.timeout), stall_warning_(stall_warning_delay()) {
  Limits to_start{timeout_, stall_warning_};
  wait_at_least(to_start, least_time_to_start);
  world_ = World::join(to_start);
  if (!several()) {
    allotment_ = allot({&offer, 1}, 0);
    return;
  }
  host_ = world_->host();
  const std::scoped_lock lock(*this);
  allow_time_to_start();
  agree_on(describe_fork(options, offer.device));
  static int teams = 0;
  team_number_ = teams++;
  allotment_ = allot(gather(offer), host_);
  proxy_queues_memory_ = Arena::instance().allocate(ProxyQueues::bytes_for(topology()));
  proxy_queues_ =
      &ProxyQueues::create(proxy_queues_memory_.get(), topology(), options.compress_gradients);
}

Hosts::~Hosts() = default;

std::uint64_t Hosts::bytes_sent() const { return several() ? world_->wire().bytes_sent.load() : 0; }

void Hosts::lock() {
  if (!several()) return;
  world_->lock();
  world_->limits = {timeout_, stall_warning_};
}

void Hosts::unlock() {
  if (several()) world_->unlock();
}

void Hosts::allow_time_to_start() {
  if (several()) wait_at_least(world_->limits, least_time_to_start);
}

void Hosts::agree_on(std::string deed) {
  if (team_number_ > 0) deed += cat(" in team ", team_number_);
  if (refusals_ > 0) deed += cat(" after ", counted(std::exchange(refusals_, 0), "failed call"));
  world_->agree(deed);
}

std::vector<std::string> Hosts::exchange(const std::string& own) { return world_->exchange(own); }

void Hosts::merge(std::span<const std::span<std::byte>> buffers) {
  if (several()) world_->merge(buffers);
}

// A reading arrives late by the difference of the clocks and by its journey. The quickest journeys
// there and back are about equal, and cancel.
std::chrono::nanoseconds Hosts::clock_lead() {
  const auto now = [] { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); };
  std::vector<std::int64_t> lateness(topology().hosts(), std::numeric_limits<std::int64_t>::max());
  for (int round = 0; round < 32; ++round) {
    const std::vector<std::int64_t> readings = gather<std::int64_t>(now());
    const std::int64_t arrival = now();
    for (std::size_t host = 0; host < readings.size(); ++host)
      lateness[host] = std::min(lateness[host], arrival - readings[host]);
  }
  return std::chrono::nanoseconds((lateness[0] - gather(lateness)[0][host_]) / 2);
}

void Hosts::attach(ControlBlock& control) {
  if (several()) proxy_ = std::make_unique<ProxyThread>(world_->wire(), control);
}

void Hosts::begin_command(std::uint64_t command) {
  if (several()) proxy_->begin(command);
}

void Hosts::watch(Clock::duration waited) {
  if (!several() || !world_->limits.timeout) return;
  const auto so_far = std::chrono::duration_cast<std::chrono::milliseconds>(waited);
  if (so_far - time_to_sound_alarm < *world_->limits.timeout) return;
  const auto paused = proxy_->pause();
  world_->time_out({});
}

void Hosts::end_command() {
  if (several() && proxy_->end()) wait_at_least(world_->limits, time_to_stop_workers);
}

std::optional<Failure> Hosts::settle(std::optional<Failure> own) {
  if (!several()) return own;
  std::optional<Failure> worst;
  for (const Failure& failure : gather(own.value_or(Failure()))) {
    if (failure.kind > (worst ? worst->kind : Failure::Kind::none)) worst = failure;
  }
  if (worst) world_->clear_away(*proxy_);
  return worst;
}

void Hosts::end_job(const std::string& reason) { world_->wire().end_job(reason); }

}  // namespace tutti::detail
