// Shows how far training has got. Each epoch gets a line. In between, a terminal gets a bar, and a
// pipe or a file gets a line every ten seconds.
#pragma once

#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "stopwatch.hpp"

namespace tutti::app {

class Progress {
 public:
  struct Plan {
    std::int64_t steps;
    std::int64_t steps_per_epoch;
    std::int64_t batch_size;
    std::int64_t first_step;            // Above 0 in a resumed run.
    std::optional<int> steps_per_line;  // If set, lines go by steps and not by time.
  };

  Progress(std::FILE* out, Plan plan);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // Erases the bar, so that an error starts on a clean line.

  void step_done(double loss);                         // The loss of a skipped step is NaN.
  void warn(const std::string& message);               // Erases the bar, and writes to stderr.
  void show_curve(const std::vector<double>& losses);  // Only a terminal gets it.

 private:
  std::string epoch_label() const;
  std::string figures(Clock::time_point now) const;
  void show_running(Clock::time_point now);
  void write(const std::string& characters);

  std::FILE* out_;
  Plan plan_;
  bool terminal_;
  std::int64_t done_ = plan_.first_step;
  Clock::time_point start_ = Clock::now();
  Clock::time_point shown_ = start_;

  struct Epoch {
    Clock::time_point start;
    std::int64_t steps = 0;
    std::int64_t losses = 0;
    double total_loss = 0;
  } epoch_{start_};
};

}  // namespace tutti::app
