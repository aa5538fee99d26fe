#include "train.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "batches.hpp"
#include "breakpoints.hpp"
#include "evaluate.hpp"
#include "hosts.hpp"
#include "outputs.hpp"
#include "progress.hpp"
#include "resume.hpp"
#include "signals.hpp"
#include "step_log.hpp"
#include "text.hpp"
#include "tutti/io.hpp"
#include "usage.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Books the time since its last lap to one part of the run.
class Stopwatch {
 public:
  void lap(const std::string& part) {
    const auto found = std::ranges::find(parts, part, &std::pair<std::string, double>::first);
    (found != parts.end() ? *found : parts.emplace_back(part, 0)).second +=
        seconds_since(std::exchange(last_, Clock::now()));
  }

  std::vector<std::pair<std::string, double>> parts;

 private:
  Clock::time_point last_ = Clock::now();
};

nn::Schedule schedule_for(const TrainOptions& options, std::int64_t steps, std::int64_t per_epoch) {
  const double rate = options.learning_rate;
  const std::int64_t warmup = options.rate_warmup;
  if (options.cosine)
    return nn::warmed_up(nn::cosine_decay(rate, std::max<std::int64_t>(steps - warmup, 1)), warmup);
  // The rate falls at the end of each epoch that ends after the warm-up.
  const nn::Schedule decay = nn::step_decay(rate, options.gamma, per_epoch);
  return nn::warmed_up([=](std::int64_t step) { return decay(step + warmup % per_epoch); }, warmup);
}

void warn_of_idle_flags(const TrainOptions& options) {
  const nn::MixtureOptions& asked = options.mixture;
  const nn::MixtureOptions usual;
  if (find_model(options.model).has_experts) {
    if (asked.top_k > asked.experts)
      warn("warning: --top-k ", asked.top_k, " is more than the experts, so each row goes to all ",
           asked.experts);
  } else if (asked.experts != usual.experts || asked.top_k != usual.top_k ||
             asked.capacity_factor || options.aux_weight > 0) {
    warn("warning: ", options.model, " has no experts, so their flags do nothing; see --model moe");
  }
}

// By default a pipeline gets as many replicas as the devices allow, and at least one.
Team fork_for(const TrainOptions& options) {
  Team team = tutti::fork(options.team);
  if (team.size() % options.stages == 0) return team;
  if (options.team.workers != 0 || team.hosts() > 1) {
    fail("--stages ", options.stages, " does not divide the number of workers, ", team.size(),
         "; choose --workers so that their total is a multiple of it");
  }
  ForkOptions fitting = options.team;
  fitting.workers = std::max(team.size() / options.stages, 1) * options.stages;
  return tutti::fork(fitting);
}

// The steps from `first` on, with their log, checkpoints and progress.
class Loop {
 public:
  Loop(Trainer& trainer, const Dataset& data, const TrainOptions& options, std::int64_t first,
       Stopwatch& watch)
      : trainer_(trainer),
        data_(data),
        options_(options),
        watch_(watch),
        batches_(data.train.size(), options),
        first_(first),
        planned_(options.steps ? *options.steps : options.epochs * batches_.per_epoch()),
        end_(options.dry_run ? std::min(planned_, first + 1) : planned_),
        schedule_(schedule_for(options, planned_, batches_.per_epoch())),
        progress_(options.json ? stderr : stdout,
                  {end_, batches_.per_epoch(), options.batch_size, first, options.log_interval}) {
    if (first > planned_)
      warn("the checkpoint is at step ", first, ", past the ", planned_,
           " asked for, so none is taken");
    if (options.log && !options.dry_run && trainer.team().host() == 0)
      log_.emplace(*options.log, first);
    if (options.checkpoint && !options.dry_run) signals_.emplace();
    breakpoints_.emplace(trainer, data.train, options, first);
  }

  void run(Report& report) {
    const Clock::time_point start = Clock::now();
    Clock::time_point timed_from;
    for (std::int64_t step = first_; step < end_; ++step) {
      if (step - first_ == options_.warmup) timed_from = Clock::now();
      if (breakpoints_->due(step)) {
        stop(step,
             text("stopped before step ", step + 1, " of ", end_,
                  report.losses.empty() ? "" : text("; the last loss was ", report.losses.back())));
      }
      const std::uint64_t sent = trainer_.team().bytes_sent();
      const double loss = take(step);
      bytes_sent_ += trainer_.team().bytes_sent() - sent;
      if (step == first_) {
        report.startup_s = process_age_s();
        watch_.lap("first_step");
      }
      report.losses.push_back(loss);
      if (log_)
        log_->add(step + 1, step / batches_.per_epoch() + 1, loss, rate_at(step),
                  seconds_since(start));
      progress_.step_done(loss);
      save_if_due(step + 1);
    }
    watch_.lap("steps");
    if (const std::int64_t timed = end_ - first_ - options_.warmup; timed > 0) {
      const std::int64_t rows = batches_.rows_before(end_) - batches_.rows_before(end_ - timed);
      report.samples_per_s = static_cast<double>(rows) / seconds_since(timed_from);
    }
    report.host_bytes_per_step = std::ranges::max(from_each_host(
        trainer_.team(), static_cast<double>(bytes_sent_) / std::max<double>(end_ - first_, 1)));
    if (skipped_ > 1)
      progress_.warn(text("skipped ", skipped_, " of ", end_ - first_, " steps in all"));
    progress_.show_curve(report.losses);
    report.failed_lines = breakpoints_->failed_lines();
  }

 private:
  double rate_at(std::int64_t step) const {
    return breakpoints_->chosen_rate().value_or(schedule_(step));
  }

  void stop(std::int64_t step, const std::string& reason) {
    if (log_) log_->flush();
    progress_.warn(reason);
    breakpoints_->stop(step, batches_.rows_at(step), rate_at(step));
  }

  // A step that fails goes to the prompt, if there is one, and is then tried again.
  double take(std::int64_t step) {
    for (bool again = false; true; again = true) {
      try {
        if (const auto loss = trainer_.step(data_.train, batches_.at(step), rate_at(step)))
          return *loss;
      } catch (const WorkerError& error) {
        if (!breakpoints_->active()) throw;
        stop(step, text("step ", step + 1, " failed: ", error.what()));
        continue;
      }
      const std::string problem = text("the loss or a gradient is not finite at step ", step + 1);
      if (!breakpoints_->active() || (again && options_.skip_nan)) return go_past(step, problem);
      const Function& function = trainer_.step_function();
      function.set_finished_calls(function.finished_calls() - 1);  // So dropout draws the same.
      stop(step, problem + "; `nan` finds its source");
    }
  }

  double go_past(std::int64_t step, const std::string& problem) {
    if (!options_.skip_nan) {
      fail(problem, "; ", step == 0 ? "" : "lower --learning-rate, or ",
           "check the data for NaN and huge values; --on-nan skip goes past such steps");
    }
    if (skipped_++ == 0) progress_.warn(problem + "; skipping it");
    return NAN;
  }

  void save_if_due(std::int64_t done) {
    const int signal = signals_ ? signal_on_any_host(trainer_.team()) : 0;
    if (signal == 0 && done % batches_.per_epoch() != 0 && done != end_) return;
    if (log_) log_->flush();
    if (!signals_) return;
    watch_.lap("steps");
    save_run(trainer_, data_, options_, done);
    watch_.lap("checkpoints");
    // Asked again, since one may have come during the last save.
    const int last_signal = signal_on_any_host(trainer_.team());
    if (last_signal == 0) return;
    progress_.warn(text("stopped after step ", done, "; add --resume to go on from ",
                        options_.checkpoint->string()));
    throw Interrupted{last_signal};
  }

  Trainer& trainer_;
  const Dataset& data_;
  const TrainOptions& options_;
  Stopwatch& watch_;
  Batches batches_;
  std::int64_t first_, planned_, end_;
  nn::Schedule schedule_;
  Progress progress_;
  std::optional<StepLog> log_;
  std::optional<DeferredSignals> signals_;  // Only if there is a checkpoint to write.
  std::optional<Breakpoints> breakpoints_;  // After those, since it takes Ctrl-C from them.
  std::int64_t skipped_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace

Report train(const TrainOptions& options) {
  check_outputs_differ(options);
  if (options.dry_run) unsetenv("TUTTI_TRACE");
  Stopwatch watch;
  // Before any data is read, or every process would keep it.
  Team team = fork_for(options);
  watch.lap("fork");
  silent = team.host() != 0;
  if (options.repl && team.hosts() > 1)
    fail("--repl cannot serve a team that spans hosts; run on one host");
  if (team.host() == 0) check_outputs_writable(options);
  warn_of_idle_flags(options);
  const Dataset data = load_dataset(team, options);
  watch.lap("data");
  Trainer trainer(team, data, options);
  if (options.init) load_weights(team, trainer.net(), *options.init, options.init_layout);
  const std::int64_t first = options.resume ? resume_run(trainer, data, options) : 0;
  trainer.surviving([&] { team.distribute(); });
  watch.lap("compile");

  Report report{.model = options.model,
                .workers = team.size(),
                .batch_size = options.batch_size,
                .startup_s = process_age_s(),
                .hosts = team.hosts()};
  // A run that only evaluates takes no batch, so its data may be smaller than one.
  if (options.steps.value_or(options.epochs) > 0)
    Loop(trainer, data, options, first, watch).run(report);
  const std::vector<double> peaks = from_each_host(team, peak_pss_mb(team.pids()));
  report.peak_pss_mb = std::reduce(peaks.begin(), peaks.end());

  if (options.save && !options.dry_run) {
    save_weights(team, capture_run(trainer, trainer.net().variables(), options), *options.save);
    watch.lap("save");
  }
  if (data.test) {
    const Array predicted = evaluate(trainer, *data.test, options, report);
    if (options.predict && !options.dry_run && team.host() == 0)
      save_npy(*options.predict, predicted);
    watch.lap("test");
  }
  if (options.timing) report.timing = watch.parts;
  return report;
}

}  // namespace tutti::app
