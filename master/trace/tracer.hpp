// The master's side of observing a team. The Tracer tells the ranks what to watch for in each
// command (times, NaNs), gives them room for their logs, and passes the logs to the Timeline and
// the Profile. worker/observation.hpp defines what is asked and answered.
#pragma once

#include <optional>
#include <span>

#include "master/cluster/cluster.hpp"
#include "master/memory/scratch_buffer.hpp"
#include "master/trace/profile.hpp"
#include "master/trace/timeline.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Tracer {
 public:
  explicit Tracer(Cluster& cluster) : cluster_(cluster) {}
  Tracer(const Tracer&) = delete;
  ~Tracer();  // Prints the profile.

  // Starts what the options, TUTTI_TRACE, TUTTI_PROFILE and TUTTI_CHECK_NAN ask for on host 0,
  // which alone writes. Throws Error for a value that it cannot follow.
  void start(const ForkOptions& options);
  // The trace's path, or "" if there is none.
  const std::string& trace_path() const { return trace_path_; }

  Profile* profile() { return profile_ ? &*profile_ : nullptr; }

  void annotate(std::span<Command> commands);  // Takes the commands of this host's ranks.
  // Takes in the logs of the command just run, whether it succeeded or failed. All hosts do so
  // together. `name` labels it in the timeline.
  void collect(std::string_view name) noexcept;

  // While it lives, the timeline has an operation of this name on the master's track. On the CPU,
  // many a collective is only a copy that the master makes, and so runs no command.
  class Operation {
   public:
    Operation(Tracer& tracer, const char* name);
    Operation(const Operation&) = delete;
    ~Operation();

   private:
    Tracer& tracer_;
    const char* name_;
    std::int64_t begin_;
  };

  TraceOptions orders;    // What each command asks of the ranks.
  std::vector<Log> logs;  // By rank, from the latest command that asked for logs.

 private:
  std::vector<Log> read_logs();

  Cluster& cluster_;
  std::vector<ScratchBuffer> log_buffers_;  // By local rank.
  std::size_t log_bytes_ = std::size_t{2} << 20;
  std::size_t logs_due_ = 0;
  std::int64_t clock_lead_ = 0;
  std::string trace_path_;
  std::optional<Timeline> timeline_;
  std::optional<Profile> profile_;
};

}  // namespace tutti::detail
