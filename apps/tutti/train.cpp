#include "train.hpp"

#include <algorithm>
#include <csignal>
#include <numeric>

#include "evaluate.hpp"
#include "hosts.hpp"
#include "loop.hpp"
#include "outputs.hpp"
#include "text.hpp"
#include "usage.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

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
  ForkOptions wanted = options.team;
  if (options.dry_run) wanted.trace = "";
  Team team = tutti::fork(wanted);
  if (team.size() % options.stages == 0) return team;
  if (options.team.workers != 0 || team.hosts() > 1) {
    fail("--stages ", options.stages, " does not divide the number of workers, ", team.size(),
         "; choose --workers so that their total is a multiple of it");
  }
  wanted.workers = std::max(team.size() / options.stages, 1) * options.stages;
  return tutti::fork(wanted);
}

// Saves the weights of a run that was cut short under a new name, so that they replace no others.
bool save_unfinished(Trainer& trainer, const TrainOptions& options, std::int64_t steps) {
  const std::filesystem::path path = unused_name(*options.save, cat("step", steps));
  if (!save_weights(trainer, options, path)) return false;
  warn("the weights after step ", steps, " are in ", path.string());
  return true;
}

// Measures the memory and writes --save. A signal waits for that, or it would lose the whole run.
void finish(Trainer& trainer, const TrainOptions& options, Report& report, Stopwatch& watch) {
  Team& team = trainer.team();
  const bool saves = options.save && !options.dry_run;
  const StopRequests deferred;
  const std::vector<double> peaks = from_each_host(team, peak_pss_mb(team.pids()));
  report.peak_pss_mb = std::reduce(peaks.begin(), peaks.end());
  if (saves && !report.stopped_after) {
    report.failed |= !save_weights(trainer, options, *options.save);
    watch.lap("save");
  } else if (saves && !report.losses.empty()) {
    report.failed |= !save_unfinished(trainer, options, *report.stopped_after);
  }
  if (const int signal = agree_on(team, {StopRequests::received(), false}).stop_signal)
    throw Interrupted{signal};
}

}  // namespace

Report train(TrainOptions options) {
  options.tokens = find_model(options.model).takes_tokens;
  if (options.dataset.empty())
    options.dataset = options.tokens ? "synthetic-tokens" : "fashion-mnist";
  check_outputs_differ(options);
  if (options.checkpoint) accept_save_requests();
  // A run with files to write outlives the reader of its progress.
  if (options.checkpoint || options.save || options.predict || options.log)
    std::signal(SIGPIPE, SIG_IGN);
  Stopwatch watch;
  // The fork comes before any data is read, or every worker would keep a copy of it.
  Team team = fork_for(options);
  watch.lap("fork");
  silent = team.host() != 0;
  if (options.repl && team.hosts() > 1)
    fail("--repl cannot serve a team that spans hosts; run on one host");
  const auto reservations =
      team.host() == 0 ? reserve_outputs(options) : std::vector<FileReservation>();
  Weights weights = options.init ? read_init(options) : Weights();
  for (const auto& [name, array] : weights) {
    if (options.experts_from_weights && name.ends_with("gate.weight") && array.shape().size() == 2)
      options.mixture.experts = array.shape()[0];
  }
  warn_of_idle_flags(options);
  Dataset data = load_dataset(team, options);
  if (options.init && is_users_own(options)) data.classes = classes_for(weights, data, options);
  watch.lap("data");
  Trainer trainer(team, data, options);
  if (team.host() == 0 && options.save) check_room(*options.save, trainer.net().variables());
  if (team.host() == 0 && options.checkpoint) check_room(*options.checkpoint, trainer.variables());
  if (options.init) start_from_weights(trainer, std::exchange(weights, {}), options);
  std::optional<Checkpoints> checkpoints;
  if (options.checkpoint) checkpoints.emplace(trainer, data, options);
  const Position start = options.resume ? checkpoints->resume() : Position();
  if (options.init && start.steps > 0)
    warn("the checkpoint's weights take the place of those of --init");
  if (options.predict && !options.takes_steps() && !options.init && start.steps == 0)
    fail(
        "no step is taken, so random weights would predict; give --init, or --resume a checkpoint");
  if (options.takes_steps()) trainer.surviving([&] { team.distribute(); });
  watch.lap("compile");

  Report report{.model = options.model,
                .workers = team.size(),
                .batch_size = options.batch_size,
                .startup_s = process_age_s(),
                .hosts = team.hosts()};
  // A run that only evaluates takes no batch, so its data may be smaller than one.
  if (options.takes_steps())
    Loop(trainer, data, options, checkpoints && !options.dry_run ? &*checkpoints : nullptr, start,
         watch)
        .run(report);
  finish(trainer, options, report, watch);
  if (report.stopped_after) return report;
  if (data.test) {
    Array predicted = evaluate(trainer, *data.test, options, report);
    if (data.unlabelled) predicted = predict(trainer, *data.unlabelled, options);
    if (options.predict && !options.dry_run && team.host() == 0)
      report.failed |= !try_to_write([&] { save_npy(*options.predict, predicted); });
    watch.lap("test");
  }
  if (options.timing) report.timing = watch.parts;
  return report;
}

}  // namespace tutti::app
