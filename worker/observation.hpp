// What the master can ask a rank to watch for during a command, and what it gets back.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace tutti::detail {

enum class Hunt : std::uint8_t {
  off,
  reports,  // In the log.
  refuses,  // A NaN or an infinity that leaves the rank fails the call.
};

struct Watching {
  bool any() const { return logs() || hunt != Hunt::off; }
  bool logs() const { return times || hunt == Hunt::reports; }

  bool times = false;
  Hunt hunt = Hunt::off;
  std::byte* log = nullptr;  // Gets the serialised Log.
  std::size_t log_room = 0;
  static auto fields(auto& s) { return std::tie(s.times, s.hunt, s.log, s.log_room); }
};

enum class Effort : std::uint8_t { prepare, op, copy, collective, wait };
inline constexpr std::size_t efforts = 5;

// One rank's account of one command. Times are in nanoseconds of the steady clock.
struct Log {
  struct Label {
    Effort effort{};
    std::string name;
    std::string source;  // The line that built it.
    static auto fields(auto& s) { return std::tie(s.effort, s.name, s.source); }
  };
  struct Event {
    std::int32_t label = 0;
    std::int32_t micro_batch = 0;
    std::int64_t begin = 0, end = 0;
    std::int64_t waited = 0;  // Within it. Those waits are events too.
  };
  // An op that made NaNs or infinities.
  struct Finding {
    int step = 0;
    bool escapes = false;  // They reach an output, an update or another rank.
    std::string text;
    static auto fields(auto& s) { return std::tie(s.step, s.escapes, s.text); }
  };

  std::int64_t begin = 0, end = 0;  // Zero if the rank took no part.
  std::vector<Label> labels;
  std::vector<Event> events;
  std::vector<Finding> findings;
  std::size_t room_wanted = 0;  // If set, the events did not fit, and were dropped.
  static auto fields(auto& s) {
    return std::tie(s.begin, s.end, s.labels, s.events, s.findings, s.room_wanted);
  }
};

}  // namespace tutti::detail
