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

}  // namespace

void Watch::follow_environment(bool writes) {
  if (is_switched_on("TUTTI_CHECK_NAN")) orders.hunt = Hunt::refuses;
  if (is_switched_on("TUTTI_PROFILE") && writes) profile_.emplace();
  if (const auto path = environment_value("TUTTI_TRACE"); !path.empty() && writes)
    timeline_.emplace(std::string(path));
  orders.times = profile_ || timeline_;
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

void Watch::collect(const std::string& name) noexcept try {
  logs.resize(std::exchange(asked_, 0));
  for (std::size_t rank = 0; rank < logs.size(); ++rank) {
    const Scratch& room = rooms_[rank];
    Reader({static_cast<const char*>(room.block().get()), room.size()})(logs[rank]);
    room_ = std::max(room_, 2 * logs[rank].room_wanted);
  }
  if (timeline_) timeline_->add(name, logs);
  if (profile_) profile_->add(logs);
} catch (const std::exception&) {  // A rank died as it wrote its log, or memory ran out.
  logs.clear();
}

void Watch::finish() noexcept {
  if (profile_ && !profile_->empty())
    std::cerr << "tutti: where the team's time went\n" << profile_->report(1);
  profile_.reset();
  rooms_.clear();
}

}  // namespace tutti::detail
