#include "master/watch.hpp"

#include <cstdlib>
#include <iostream>

#include "core/archive.hpp"

namespace tutti::detail {
namespace {

std::string_view environment_value(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_switched_on(const char* name) {
  const std::string_view value = environment_value(name);
  if (!value.empty() && value != "0" && value != "1")
    fail(name, " must be 0 or 1, not '", value, "'");
  return value == "1";
}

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

// A launcher passes few variables on to other machines, and all hosts must watch alike.
void Watch::follow_environment(Hosts& hosts) {
  if (hosts.is_here(0)) {
    if (is_switched_on("TUTTI_CHECK_NAN")) orders.hunt = Hunt::refuses;
    if (is_switched_on("TUTTI_PROFILE")) profile_.emplace();
    if (const auto path = environment_value("TUTTI_TRACE"); !path.empty())
      timeline_.emplace(std::string(path));
    orders.times = profile_ || timeline_;
  }
  hosts.agree([] { return "finishes starting its team"; });
  orders = hosts.gather(orders)[0];
  if (orders.times) clock_lead_ = hosts.clock_lead().count();
}

void Watch::annotate(std::span<Command> commands) {
  for (Command& command : commands) command.watching = orders;
  if (!orders.logs()) return;
  rooms_.resize(std::max(rooms_.size(), commands.size()));
  Writer empty;  // What a rank that dies leaves behind.
  empty(Log());
  for (std::size_t rank = 0; rank < commands.size(); ++rank) {
    Watching& watching = commands[rank].watching;
    watching.log = rooms_[rank].reserve(room_);
    watching.log_room = room_;
    copy_bytes(watching.log, empty.bytes().data(), empty.bytes().size());
  }
  asked_ = commands.size();
}

std::vector<Log> Watch::read_logs() {
  std::vector<Log> own(std::exchange(asked_, 0));
  for (std::size_t rank = 0; rank < own.size(); ++rank) {
    const Scratch& room = rooms_[rank];
    try {
      own[rank] = Reader({static_cast<const char*>(room.block().get()), room.size()}).get<Log>();
    } catch (const std::exception&) {  // The rank died as it wrote its log.
      continue;
    }
    room_ = std::max(room_, 2 * own[rank].room_wanted);
    set_back(own[rank], clock_lead_);
  }
  return own;
}

void Watch::collect(Hosts& hosts, const std::string& name) noexcept try {
  logs.clear();
  for (std::vector<Log>& theirs : hosts.gather(read_logs()))
    std::ranges::move(theirs, std::back_inserter(logs));
  if (timeline_) timeline_->add(name, logs);
  if (profile_) profile_->add(logs);
} catch (const std::exception& error) {  // Memory ran out, perhaps with the others left waiting.
  if (hosts.several()) hosts.end_job(error.what());
  logs.clear();
}

void Watch::finish() noexcept {
  if (profile_ && !profile_->empty())
    std::cerr << "tutti: where the team's time went\n" << profile_->report(1);
  profile_.reset();
  rooms_.clear();
}

}  // namespace tutti::detail
