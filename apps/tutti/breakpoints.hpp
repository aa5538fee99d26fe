// `tutti train --repl`: decides when the training loop stops at the prompt, gives the prompt the
// coming step's data, and takes back a rate that the user set there.
#pragma once

#include <optional>
#include <vector>

#include "resume.hpp"
#include "signals.hpp"

namespace tutti::app {

class Breakpoints {
 public:
  Breakpoints(Trainer& trainer, const Split& data, const TrainOptions& options,
              const Position& start);

  // Returns false without --repl, and once the prompt's input has ended.
  bool active() const { return requests_.has_value(); }
  // A stop is due before the first step, after those that `step N` asked for, and after Ctrl-C.
  bool due(std::int64_t step) const;
  // Opens the prompt before `step`, whose rows and learning rate are given.
  void stop(std::int64_t step, const std::vector<std::int64_t>& rows, double rate);

  // The rate that `set rate` last chose, if any. It replaces the schedule.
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
