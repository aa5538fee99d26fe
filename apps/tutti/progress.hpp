// Showing how far training is: a line for each epoch and, in between, a bar on a terminal or a
// line now and then anywhere else.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

namespace tutti::app {

class Progress {
 public:
  struct Plan {
    std::int64_t steps;
    std::int64_t steps_per_epoch;
    std::int64_t batch_size;
    std::int64_t first_step;            // Later than 0 in a resumed run.
    std::optional<int> steps_per_line;  // Lines by count, in place of those by time.
  };

  Progress(std::FILE* out, Plan plan);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // Erases the bar, so that an error starts on a clean line.

  void step_done(double loss);                         // NaN for one that was skipped.
  void warn(const std::string& message);               // On stderr, clear of the bar.
  void show_curve(const std::vector<double>& losses);  // On a terminal only.

 private:
  using Clock = std::chrono::steady_clock;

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
