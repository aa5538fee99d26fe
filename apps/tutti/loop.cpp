#include "loop.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "hosts.hpp"
#include "outputs.hpp"
#include "text.hpp"
#include "usage.hpp"

namespace tutti::app {
namespace {

nn::Schedule schedule_for(const TrainOptions& options, std::int64_t steps, std::int64_t per_epoch) {
  const double rate = options.learning_rate;
  const std::int64_t warmup = options.rate_warmup;
  if (options.cosine)
    return nn::warmed_up(nn::cosine_decay(rate, std::max<std::int64_t>(steps - warmup, 1)), warmup);
  // The rate falls at the end of each epoch that ends after the warm-up.
  const nn::Schedule decay = nn::step_decay(rate, options.gamma, per_epoch);
  return nn::warmed_up([=](std::int64_t step) { return decay(step + warmup % per_epoch); }, warmup);
}

// Keeps a copy of the log when --resume finds no checkpoint. The checkpoint's name may only have
// been mistyped, and the fresh run would then wipe the log of the real one.
void set_aside(const std::filesystem::path& log) {
  if (!std::filesystem::exists(log)) return;
  const std::filesystem::path earlier = unused_name(log, "earlier");
  std::filesystem::copy_file(log, earlier);
  warn("the earlier log is now ", earlier.string());
}

}  // namespace

Loop::Loop(Trainer& trainer, const Dataset& data, const TrainOptions& options,
           const Checkpoints* checkpoints, const Position& start, Stopwatch& watch)
    : trainer_(trainer),
      data_(data),
      options_(options),
      checkpoints_(checkpoints),
      watch_(watch),
      batches_(batches_of(data.train, options)),
      first_(start.steps),
      planned_(planned_steps(batches_, options)),
      end_(options.dry_run ? std::min(planned_, first_ + 1) : planned_),
      schedule_(schedule_for(options, planned_, batches_.per_epoch())),
      progress_(batches_, end_,
                {first_,
                 silent         ? nullptr
                 : options.json ? stderr
                                : stdout,
                 options.log_interval, StopRequests::received}),
      saved_(start) {
  if (first_ > planned_)
    warn("the checkpoint is at step ", first_, ", past the ", planned_,
         " asked for, so none is taken");
  if (options.log && !options.dry_run && trainer.team().host() == 0) {
    if (options.resume && first_ == 0) set_aside(*options.log);
    log_.emplace(*options.log, first_);
  }
  if (checkpoints != nullptr) stop_requests_.emplace();
  breakpoints_.emplace(trainer, data.train, options, start);
}

void Loop::run(Report& report) {
  Clock::time_point timed_from;
  while (step_ < end_ && !breakpoints_->has_quit() && !cannot_save_) {
    if (step_ - first_ == options_.warmup) timed_from = Clock::now();
    if (breakpoints_->due(step_)) {
      open_prompt(
          cat("stopped before step ", step_ + 1, " of ", end_,
              report.losses.empty() ? "" : cat("; the last loss was ", report.losses.back())));
    } else if (const auto loss = take_step()) {
      record(*loss, report);
    }
    save_if_due();
  }
  watch_.lap("steps");
  if (log_) log_->flush();
  report.failed = breakpoints_->failed_lines() > 0 || cannot_save_ || (log_ && !log_->is_whole());
  if (step_ < end_) {
    report.stopped_after = step_;
    if (checkpoints_ != nullptr && step_ > 0 && !cannot_save_) tell_how_to_resume();
    return;
  }
  if (const std::int64_t timed = end_ - first_ - options_.warmup; timed > 0) {
    const std::int64_t rows = batches_.rows_before(end_) - batches_.rows_before(end_ - timed);
    report.samples_per_s = static_cast<double>(rows) / seconds_since(timed_from);
  }
  report.host_bytes_per_step = std::ranges::max(from_each_host(
      trainer_.team(), static_cast<double>(bytes_sent_) / std::max<double>(end_ - first_, 1)));
  if (skipped_ > 1) notice(cat("skipped ", skipped_, " of ", end_ - first_, " steps in all"));
  progress_.show_curve(report.losses);
}

double Loop::rate_at(std::int64_t step) const {
  return breakpoints_->chosen_rate().value_or(schedule_(step));
}

void Loop::open_prompt(const std::string& reason) {
  if (log_) log_->flush();
  notice(reason);
  // Save first, since a prompt may stay open for hours. If that fails, the prompt still opens: it
  // may be the only way to rescue the run.
  if (checkpoints_ != nullptr && step_ > saved_.steps) try_to_write([&] { save(); });
  breakpoints_->stop(step_, batches_.indices_at(step_), rate_at(step_));
}

// Returns the step's loss, or nothing if a signal or `quit` came first. A step that fails opens the
// prompt, if there is one, and is then tried again.
std::optional<double> Loop::take_step() {
  for (bool again = false; !breakpoints_->has_quit(); again = true) {
    try {
      const std::uint64_t sent = trainer_.team().bytes_sent();
      Selection batch = batches_.at(step_);
      const auto loss = trainer_.step(data_.train, std::move(batch), batches_.at(step_ + 1),
                                      rate_at(step_), step_token());
      bytes_sent_ += trainer_.team().bytes_sent() - sent;
      if (loss) return loss;
    } catch (const Cancelled&) {
      break;
    } catch (const WorkerError& error) {
      if (!breakpoints_->active()) throw;
      open_prompt(cat("step ", step_ + 1, " failed: ", error.what()));
      continue;
    }
    const std::string problem = cat("the loss or a gradient is not finite at step ", step_ + 1);
    if (!breakpoints_->active() || (again && options_.skip_nan)) return go_past(problem);
    const Function& function = trainer_.step_function();
    // The call finished, though it changed nothing. Undo its count, so that dropout draws the same.
    function.set_finished_calls(function.finished_calls() - 1);
    open_prompt(problem + "; `nan` finds its source");
  }
  return std::nullopt;
}

double Loop::go_past(const std::string& problem) {
  if (!options_.skip_nan) {
    fail(problem, "; ", step_ == 0 ? "" : "lower --learning-rate, or ",
         "check the data for NaN and huge values; --on-nan skip goes past such steps");
  }
  if (skipped_++ == 0) notice(problem + "; skipping it");
  return NAN;
}

void Loop::record(double loss, Report& report) {
  if (step_ == first_) {
    report.startup_s = process_age_s();
    watch_.lap("first_step");
  }
  report.losses.push_back(loss);
  if (log_)
    log_->add(step_ + 1, step_ / batches_.per_epoch() + 1, loss, rate_at(step_),
              seconds_since(started_));
  progress_.step_done(loss);
  ++step_;
}

void Loop::save_if_due() {
  const bool ends_epoch =
      step_ > saved_.steps && (step_ % batches_.per_epoch() == 0 || step_ == end_);
  if (log_ && ends_epoch) log_->flush();
  if (checkpoints_ == nullptr) return;
  const bool has_news = step_ > saved_.steps || breakpoints_->chosen_rate() != saved_.chosen_rate;
  const bool is_time = seconds_since(saved_at_) >= options_.checkpoint_interval;
  const Requests requests =
      agree_on(trainer_.team(),
               {StopRequests::received(),
                take_save_request() || (has_news && (is_time || breakpoints_->has_quit()))});
  if (requests.stop_signal == 0 && !requests.save && !ends_epoch) return;
  const bool has_failed = !save();
  // Agree again, since a signal may have come during the save. This also keeps the other hosts
  // alive until host 0 has written the file, as a launcher kills them all once one has ended.
  const int signal = agree_on(trainer_.team(), {StopRequests::received(), false}).stop_signal;
  cannot_save_ = from_each_host(trainer_.team(), has_failed ? 1 : 0)[0] != 0;
  if (cannot_save_ && step_ < end_)
    notice(cat("stopping after step ", step_, ", since more could only be lost"));
  if (cannot_save_ || signal == 0) return;
  tell_how_to_resume();
  throw Interrupted{signal};
}

void Loop::notice(const std::string& message) {
  progress_.erase();
  // Once a stop has been asked for, a stalled reader must not delay the save.
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (StopRequests::received() == 0 || poll(&room, 1, 0) > 0) warn(message);
}

void Loop::tell_how_to_resume() {
  notice(cat("stopped after step ", step_, "; add --resume to go on from ",
             options_.checkpoint->string()));
}

bool Loop::save() {
  if (log_) log_->flush();
  watch_.lap("steps");
  const Position position{step_, breakpoints_->chosen_rate()};
  const bool is_saved = checkpoints_->save(position);
  if (is_saved) saved_ = position;
  saved_at_ = Clock::now();
  watch_.lap("checkpoints");
  return is_saved;
}

}  // namespace tutti::app
