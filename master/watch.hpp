// The master's side of watching a team: what the ranks are asked for, and where their logs go.
#pragma once

#include <optional>
#include <span>

#include "master/hosts.hpp"
#include "master/profile.hpp"
#include "master/scratch.hpp"
#include "master/timeline.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Watch {
 public:
  // Starts what TUTTI_TRACE, TUTTI_PROFILE and TUTTI_CHECK_NAN ask for on host 0, which alone
  // writes. Throws Error for a value that it cannot follow.
  void follow_environment(Hosts& hosts);

  void annotate(std::span<Command> commands);  // Those of this host's ranks.

  // Lives while a command runs that all hosts have agreed on, and takes in the logs whether that
  // succeeds or fails.
  class Round {
   public:
    Round(Watch& watch, Hosts& hosts, const std::string& name)
        : watch_(watch), hosts_(hosts), name_(name) {}
    Round(const Round&) = delete;
    ~Round() {
      if (watch_.orders.logs()) watch_.collect(hosts_, name_);
    }

   private:
    Watch& watch_;
    Hosts& hosts_;
    const std::string& name_;
  };

  void finish() noexcept;  // Prints the profile.

  Watching orders;
  std::vector<Log> logs;  // Of the latest command that was asked for any, by rank.

 private:
  std::vector<Log> read_logs();
  void collect(Hosts& hosts, const std::string& name) noexcept;

  std::vector<Scratch> rooms_;  // By rank.
  std::size_t room_ = std::size_t{2} << 20;
  std::size_t asked_ = 0;  // Ranks whose logs are due.
  std::int64_t clock_lead_ = 0;
  std::optional<Timeline> timeline_;
  std::optional<Profile> profile_;
};

}  // namespace tutti::detail
