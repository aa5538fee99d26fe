#include "master/trace/tracer.hpp"

#include <iostream>

#include "core/archive.hpp"
#include "core/environment.hpp"
#include "shmem/doorbell.hpp"

namespace tutti::detail {
namespace {

// Moves a log's times to host 0's clock.
void set_back(Log& log, std::int64_t nanoseconds) {
  if (log.end == 0) return;
  log.begin -= nanoseconds;
  log.end -= nanoseconds;
  for (Log::Event& event : log.events) {
    event.begin -= nanoseconds;
    event.end -= nanoseconds;
  }
}

}  // namespace

Tracer::~Tracer() {
  if (profile_ && !profile_->empty())
    std::cerr << "tutti: where the team's time went\n" << profile_->report(1);
}

Tracer::Operation::Operation(Tracer& tracer, const char* name)
    : tracer_(tracer), name_(name), begin_(tracer.timeline_ ? nanoseconds_at() : 0) {}

Tracer::Operation::~Operation() try {
  if (tracer_.timeline_) tracer_.timeline_->add_operation(name_, begin_);
} catch (const std::bad_alloc&) {  // The operation itself is done.
  return;
}

// Host 0 decides for all, since a launcher passes few variables on to other machines.
void Tracer::start(const ForkOptions& options) {
  if (cluster_.is_here(0)) {
    if (is_switched_on("TUTTI_CHECK_NAN")) orders.nan_check = NanCheck::refuses;
    if (options.profile || is_switched_on("TUTTI_PROFILE")) profile_.emplace();
    trace_path_ = options.trace.value_or(std::string(environment_value("TUTTI_TRACE")));
    if (!trace_path_.empty()) timeline_.emplace(trace_path_);
    orders.times = profile_ || timeline_;
  }
  cluster_.agree([] { return "finishes starting its team"; });
  orders = cluster_.gather(orders)[0];
  if (orders.times) clock_lead_ = cluster_.clock_lead().count();
}

void Tracer::annotate(std::span<Command> commands) {
  for (Command& command : commands) command.trace_options = orders;
  if (!orders.logs()) return;
  log_buffers_.resize(std::max(log_buffers_.size(), commands.size()));
  Writer empty;  // A rank that dies leaves this log behind.
  empty(Log());
  for (std::size_t rank = 0; rank < commands.size(); ++rank) {
    TraceOptions& trace_options = commands[rank].trace_options;
    trace_options.log = log_buffers_[rank].reserve(log_bytes_);
    trace_options.log_room = log_bytes_;
    copy_bytes(trace_options.log, empty.bytes().data(), empty.bytes().size());
  }
  logs_due_ = commands.size();
}

std::vector<Log> Tracer::read_logs() {
  std::vector<Log> own(std::exchange(logs_due_, 0));
  for (std::size_t rank = 0; rank < own.size(); ++rank) {
    const ScratchBuffer& buffer = log_buffers_[rank];
    try {
      own[rank] =
          Reader({static_cast<const char*>(buffer.block().get()), buffer.size()}).get<Log>();
    } catch (const std::exception&) {  // The rank died as it wrote its log.
      continue;
    }
    log_bytes_ = std::max(log_bytes_, 2 * own[rank].room_wanted);
    set_back(own[rank], clock_lead_);
  }
  return own;
}

void Tracer::collect(std::string_view name) noexcept try {
  if (!orders.logs()) return;
  logs = cluster_.concatenate(read_logs());
  if (timeline_) timeline_->add(std::string(name), logs);
  if (profile_) profile_->add(logs);
} catch (const std::exception& error) {  // Memory ran out, perhaps with other hosts left waiting.
  cluster_.end_job_if_awaited(error.what());
  logs.clear();
}

}  // namespace tutti::detail
