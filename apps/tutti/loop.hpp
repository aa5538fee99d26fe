// The steps of a run, with their log, checkpoints, progress and stops at the prompt.
#pragma once

#include "batches.hpp"
#include "breakpoints.hpp"
#include "progress.hpp"
#include "report.hpp"
#include "resume.hpp"
#include "step_log.hpp"
#include "stopwatch.hpp"

namespace tutti::app {

class Loop {
 public:
  // `checkpoints` is null if none are to be written.
  Loop(Trainer& trainer, const Dataset& data, const TrainOptions& options,
       const Checkpoints* checkpoints, const Position& start, Stopwatch& watch);

  // Throws Interrupted after a signal to stop.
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

  Trainer& trainer_;
  const Dataset& data_;
  const TrainOptions& options_;
  const Checkpoints* checkpoints_;
  Stopwatch& watch_;
  Batches batches_;
  std::int64_t first_, planned_, end_;
  std::int64_t step_ = first_;  // The next to be taken.
  nn::Schedule schedule_;
  Progress progress_;
  std::optional<StepLog> log_;
  std::optional<StopRequests> stop_requests_;  // Only if there is a checkpoint to write.
  std::optional<Breakpoints> breakpoints_;     // After those, since it takes Ctrl-C from them.
  Clock::time_point started_ = Clock::now();
  Clock::time_point saved_at_ = started_;
  Position saved_;  // What the checkpoint holds.
  bool cannot_save_ = false;
  std::int64_t skipped_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace tutti::app
