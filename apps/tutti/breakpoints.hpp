// `tutti train --repl`: when the trainer stops, and what the prompt then knows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "resume.hpp"
#include "signals.hpp"

namespace tutti::app {

class Breakpoints {
 public:
  Breakpoints(Trainer& trainer, const Split& data, const TrainOptions& options,
              const Position& start);

  // False without --repl, and once the prompt's input has ended.
  bool active() const { return requests_.has_value(); }
  // Before the first step, after those that `step N` asked for, and after Ctrl-C.
  bool due(std::int64_t step) const;
  // Opens the prompt, where `rows` and `rate` are those of `step`.
  void stop(std::int64_t step, const std::vector<std::int64_t>& rows, double rate);

  // What `set rate` last chose. It takes the schedule's place.
  std::optional<double> chosen_rate() const { return chosen_rate_; }
  bool has_quit() const { return has_quit_; }
  int failed_lines() const { return failed_lines_; }

 private:
  void follow_rate(float offered);

  Trainer& trainer_;
  const Split& data_;
  const TrainOptions& options_;
  std::int64_t next_stop_;
  std::optional<Shared> rate_;
  std::optional<double> chosen_rate_;
  int failed_lines_ = 0;
  bool has_quit_ = false;
  std::optional<BreakRequests> requests_;
};

}  // namespace tutti::app
