#include "breakpoints.hpp"

#include <limits>
#include <utility>

#include "text.hpp"
#include "tutti/debug.hpp"

namespace tutti::app {

Breakpoints::Breakpoints(Trainer& trainer, const Split& data, const TrainOptions& options,
                         std::int64_t first)
    : trainer_(trainer), data_(data), slices_(options.slices), next_stop_(first) {
  if (options.repl) requests_.emplace();
}

bool Breakpoints::due(std::int64_t step) const {
  return active() && (step == next_stop_ || BreakRequests::received());
}

void Breakpoints::stop(std::int64_t step, const std::vector<std::int64_t>& rows, double rate) {
  if (!std::exchange(introduced_, true)) {
    warn("the next step is the call step(x, y, rate, batch=batch",
         slices_ > 1 ? text(", slices=", slices_) : "", "); `help` lists the commands");
  }
  const ReplResult result = repl(trainer_.team(), {.arrays = {{"x", data_.x},
                                                              {"y", data_.y},
                                                              {"rate", scalar<float>(rate)},
                                                              {"batch", array({-1}, rows)}},
                                                   .can_step = true});
  failed_lines_ += result.failed_lines;
  constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  next_stop_ = result.steps > 0 && result.steps < never - step ? step + result.steps : never;
  requests_.reset();
  if (!result.input_ended) requests_.emplace();
}

}  // namespace tutti::app
