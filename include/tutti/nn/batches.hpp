// The two halves of a training loop that are not the step: which rows it takes, and showing how far
// it has got. See docs/fine-tuning.md.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tutti/function.hpp"

namespace tutti::detail {
class ProgressDisplay;
}

#pragma GCC visibility push(default)
namespace tutti::nn {

struct BatchOptions {
  std::int64_t size = 128;
  bool shuffle = true;  // Anew for each epoch.
  std::uint64_t seed = 0;
  bool drop_last = false;  // Leaves out an epoch's last batch, if that is short.
};

// Cuts a data set into batches, so that an epoch has each row once. A step's rows depend only on
// the options and the step, so a resumed run takes the same ones.
class Batches {
 public:
  // The arrays must have equally many rows.
  Batches(std::vector<Array> data, const BatchOptions& options);

  std::int64_t per_epoch() const;
  std::int64_t rows_before(std::int64_t step) const;  // The total over all earlier steps.
  // Returns the rows of a step, counted from 0 through all epochs, for CallOptions::batch. Of
  // mapped arrays, it also has the system start to read the next step's.
  Selection at(std::int64_t step);
  std::vector<std::int64_t> indices_at(std::int64_t step);  // The same rows, always as a list.

 private:
  Range positions_at(std::int64_t step) const;  // Where the step's rows lie in `order_`.

  std::vector<Array> data_;
  BatchOptions options_;
  std::int64_t rows_ = 0;
  std::int64_t epoch_ = -1;  // The epoch that `order_` was made for.
  std::vector<std::int64_t> order_;
};

struct ProgressOptions {
  std::int64_t first_step = 0;  // Above 0 in a resumed run.
  std::FILE* out = stdout;      // If it is null, nothing is shown, as suits all hosts but one.
  std::optional<int> steps_per_line{};  // If set, lines go by steps and not by time.
  // While this is true, output is dropped if its reader has stalled, so that a run can save and
  // stop.
  std::function<bool()> is_stopping{};
};

// Each epoch gets a line, with its mean loss and its speed. In between, a terminal gets a bar, and
// a pipe or a file gets a line every ten seconds.
class Progress {
 public:
  Progress(const Batches& batches, std::int64_t steps, ProgressOptions options = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();  // Erases the bar, so that an error starts on a clean line.

  void step_done(double loss);                         // One that is not finite counts for no mean.
  void erase();                                        // Makes room for a line of your own.
  void show_curve(const std::vector<double>& losses);  // Only a terminal gets it.

 private:
  std::unique_ptr<detail::ProgressDisplay> display_;
};

}  // namespace tutti::nn
#pragma GCC visibility pop
