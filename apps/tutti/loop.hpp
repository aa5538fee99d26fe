// The training loop. It has a Trainer take the steps, and between them keeps the log, saves
// checkpoints, shows progress and stops at the prompt.
#pragma once

#include "batches.hpp"
#include "breakpoints.hpp"

#include "report.hpp"
#include "resume.hpp"
#include "signals.hpp"
#include "step_log.hpp"
#include "stopwatch.hpp"

namespace tutti::app {

class Loop {
 public:
  // `checkpoints` is null if none are to be written.
  Loop(Trainer& trainer, const Dataset& data, const TrainOptions& options,
       const Checkpoints* checkpoints, const Position& start, Stopwatch& watch);

  // Takes the steps and fills in the report. After a signal to stop, it saves and throws
  // Interrupted.
  void run(Report& report);

 private:
  double rate_at(std::int64_t step) const;
  void open_prompt(const std::string& reason);
  std::optional<double> take_step();
  double go_past(const std::string& problem);
  void record(double loss, Report& report);
  void save_if_due();
  bool save();
  void tell_how_to_resume();
  void notice(const std::string& message);  // Erases the bar, and writes to stderr.

  Trainer& trainer_;
  const Dataset& data_;
  const TrainOptions& options_;
  const Checkpoints* checkpoints_;
  Stopwatch& watch_;
  nn::Batches batches_;
  std::int64_t first_, planned_, end_;  // `end_` is short of `planned_` only with --dry-run.
  std::int64_t step_ = first_;          // The next step to be taken.
  nn::Schedule schedule_;
  nn::Progress progress_;
  std::optional<StepLog> log_;
  std::optional<StopRequests> stop_requests_;  // Set only if there is a checkpoint to write.
  std::optional<Breakpoints> breakpoints_;     // Made later, so its Ctrl-C handler wins.
  Clock::time_point started_ = Clock::now();
  Clock::time_point saved_at_ = started_;
  Position saved_;  // What the checkpoint holds.
  bool cannot_save_ = false;
  std::int64_t skipped_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace tutti::app
