// Profiling and NaN checking, as the master sees them. A command's TraceOptions says what the rank
// is to record, and the rank answers with a Log. The code that records is in worker/trace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace tutti::detail {

// Whether a rank checks its steps for NaNs and infinities.
enum class NanCheck : std::uint8_t {
  off,
  reports,  // What it finds goes in the log.
  refuses,  // A NaN or an infinity that leaves the rank fails the call.
};

struct TraceOptions {
  bool any() const { return logs() || nan_check != NanCheck::off; }
  bool logs() const { return times || nan_check == NanCheck::reports; }

  bool times = false;  // Each step is timed.
  NanCheck nan_check = NanCheck::off;
  std::byte* log = nullptr;  // The rank writes the serialised Log here.
  std::size_t log_room = 0;  // The bytes available at `log`.
  static auto fields(auto& s) { return std::tie(s.times, s.nan_check, s.log, s.log_room); }
};

// The categories into which a profile divides the time.
enum class TimeCategory : std::uint8_t { prepare, op, copy, collective, wait };
inline constexpr std::size_t category_count = 5;

// What one rank recorded of one command. Times are in nanoseconds of the steady clock.
struct Log {
  struct Label {
    TimeCategory category{};
    std::string name;
    std::string source;    // The step's label, which cites the line that built it.
    std::string branch{};  // That of the module whose layer the step belongs to.
    static auto fields(auto& s) { return std::tie(s.category, s.name, s.source, s.branch); }
  };
  struct Event {
    std::int32_t label = 0;  // An index into `labels`.
    std::int32_t micro_batch = 0;
    std::int64_t begin = 0, end = 0;
    std::int64_t waited = 0;  // The time within it that went to waits, which are events too.
  };
  // An op that made NaNs or infinities.
  struct Finding {
    int step = 0;
    bool escapes = false;  // They reach an output, an update or another rank.
    std::string text;
    static auto fields(auto& s) { return std::tie(s.step, s.escapes, s.text); }
  };

  std::int64_t begin = 0, end = 0;  // Both are zero if the rank took no part.
  std::vector<Label> labels;
  std::vector<Event> events;
  std::vector<Finding> findings;
  std::vector<std::int64_t> busy{};  // Its CPU time before each barrier, and after the last.
  bool prepared = false;             // It ran some step for the first time.
  std::size_t room_wanted = 0;       // If set, the events did not fit, and were dropped.
  static auto fields(auto& s) {
    return std::tie(s.begin, s.end, s.labels, s.events, s.findings, s.busy, s.prepared,
                    s.room_wanted);
  }
};

}  // namespace tutti::detail
