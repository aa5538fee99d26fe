// The master's side of watching a team: what the ranks are asked for, and where their logs go.
#pragma once

#include <optional>
#include <span>

#include "master/profile.hpp"
#include "master/scratch.hpp"
#include "master/timeline.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

class Watch {
 public:
  // Starts what TUTTI_TRACE, TUTTI_PROFILE and TUTTI_CHECK_NAN ask for. Only one host of a team
  // `writes`. Throws Error for a value that it cannot follow.
  void follow_environment(bool writes);

  // Lives while a command runs, and takes in the logs whether that succeeds or fails.
  class Round {
   public:
    Round(Watch& watch, std::span<Command> commands, const std::string& name)
        : watch_(watch), name_(name) {
      watch.annotate(commands);
    }
    Round(const Round&) = delete;
    ~Round() {
      if (watch_.asked_ != 0) watch_.collect(name_);
    }

   private:
    Watch& watch_;
    const std::string& name_;
  };

  void finish() noexcept;  // Prints the profile.

  Watching orders;
  std::vector<Log> logs;  // Of the latest command that was asked for any, by rank.

 private:
  void annotate(std::span<Command> commands);
  void collect(const std::string& name) noexcept;

  std::vector<Scratch> rooms_;  // By rank.
  std::size_t room_ = std::size_t{2} << 20;
  std::size_t asked_ = 0;  // Ranks whose logs are due.
  std::optional<Timeline> timeline_;
  std::optional<Profile> profile_;
};

}  // namespace tutti::detail
