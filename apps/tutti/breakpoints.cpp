#include "breakpoints.hpp"

#include <cmath>
#include <limits>

#include "outputs.hpp"
#include "text.hpp"
#include "tutti/debug.hpp"

namespace tutti::app {

Breakpoints::Breakpoints(Trainer& trainer, const Split& data, const TrainOptions& options,
                         const Position& start)
    : trainer_(trainer),
      data_(data),
      options_(options),
      next_stop_(start.steps),
      chosen_rate_(start.chosen_rate) {
  if (options.repl) requests_.emplace();
}

bool Breakpoints::due(std::int64_t step) const {
  return active() && (step == next_stop_ || BreakRequests::received());
}

void Breakpoints::stop(std::int64_t step, const std::vector<std::int64_t>& rows, double rate) {
  const auto offered = static_cast<float>(rate);
  if (!rate_) {
    rate_ = shared("rate", scalar(offered));
    warn("the next step is the call step(x, y, rate, batch=batch",
         options_.slices > 1 ? cat(", slices=", options_.slices) : "",
         "); `help` lists the commands");
  }
  trainer_.surviving([&] { trainer_.team().broadcast(*rate_, scalar(offered)); });
  rearm_step_token();
  const ReplResult result = repl(
      trainer_.team(), {.arrays = {{"x", data_.x}, {"y", data_.y}, {"batch", array({-1}, rows)}},
                        .can_step = true,
                        .can_quit = true,
                        .cancel = step_token(),
                        .inputs = inputs_of(options_)});
  has_quit_ = result.quit;
  failed_lines_ += result.failed_lines;
  follow_rate(offered);
  constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();
  next_stop_ = result.steps > 0 && result.steps < never - step ? step + result.steps : never;
  // A cancel makes the prompt return in the middle of its script, so it must open again.
  if (step_token().cancelled()) next_stop_ = step;
  requests_.reset();
  rearm_step_token();
  if (!result.input_ended) requests_.emplace();
}

void Breakpoints::follow_rate(float offered) {
  float rate = offered;
  trainer_.surviving([&] { rate = trainer_.team().get(*rate_).item<float>(); });
  if (rate == offered) return;
  if (std::isfinite(rate) && rate >= 0) {
    chosen_rate_ = rate;
    warn("the rate is ", rate, " from here on, in place of the schedule");
  } else {
    ++failed_lines_;
    warn("the rate must be finite and at least 0, not ", rate, ", so it stays ", offered);
  }
}

}  // namespace tutti::app
