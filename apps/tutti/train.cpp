#include "train.hpp"

#include <chrono>
#include <cmath>

#include "batches.hpp"
#include "datasets.hpp"
#include "models.hpp"
#include "progress.hpp"
#include "text.hpp"
#include "tutti/ops.hpp"
#include "usage.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

// A model, compiled for a team. Both functions take samples and labels.
struct Trainer {
  nn::Module net;
  Function step;  // gives the loss, and updates the weights
  Function count_correct;
};

Trainer compile(Team& team, const Model& model, const Dataset& data, const TrainOptions& options) {
  const Shape& shape = data.train.x.shape();
  std::vector<Dim> dims(shape.begin(), shape.end());
  dims[0] = rows;
  const Expr x = input("x", {data.train.x.dtype(), dims});
  const Expr y = input<std::int64_t>("y", {rows});

  const nn::Module net(options.team.seed);
  const Expr scaled = x.dtype() == DType::u8 ? cast(x, DType::f32) / 255 : x;
  const Expr logits = model(net, scaled, data.classes);
  const Expr loss = mean(cross_entropy(logits, y));
  const FunctionSpec step{
      .name = "step",
      .inputs = {x, y},
      // The loss that was differentiated: the whole batch's, or else each piece's own.
      .outputs = {options.sync == nn::Sync::global ? Output(loss) : Output(loss, Reduce::avg)},
      .updates =
          options.optimizer.minimize(loss, net.parameters(), options.learning_rate, options.sync)};
  const FunctionSpec count_correct{
      .name = "count_correct", .inputs = {x, y}, .outputs = {sum(equal(argmax(logits, 1), y))}};
  return {net, team.function(step), team.function(count_correct)};
}

Report fit(Team& team, const Trainer& trainer, const Split& data, const TrainOptions& options) {
  using Clock = std::chrono::steady_clock;
  Batches batches(data.size(), options);
  const std::int64_t steps = options.steps ? *options.steps : options.epochs * batches.per_epoch();
  const Arguments arguments{data.x, data.y};
  const std::vector<Shared> parameters = trainer.net.parameters();

  Report report{.model = options.model,
                .workers = team.size(),
                .batch_size = options.batch_size,
                .startup_s = process_age_s()};
  Progress progress(options.json ? stderr : stdout,
                    {steps, batches.per_epoch(), options.batch_size});
  Clock::time_point timed_from;
  for (std::int64_t step = 0; step < steps; ++step) {
    if (step == options.warmup) timed_from = Clock::now();
    const CallOptions call{.batch = batches.at(step), .slices = options.slices};
    const auto loss = trainer.step(arguments, call)[0].item<double>();
    if (!std::isfinite(loss)) {
      fail("the loss is not finite at step ", step + 1, "; ",
           step == 0 ? "" : "lower --learning-rate, or ", "check the data for NaN and huge values");
    }
    if (options.sync == nn::Sync::local) team.all_reduce(parameters);
    if (step == 0) report.startup_s = process_age_s();
    report.losses.push_back(loss);
    progress.step_done(loss);
  }
  if (steps > options.warmup) {
    const std::chrono::duration<double> time = Clock::now() - timed_from;
    report.samples_per_s = (steps - options.warmup) / time.count() * options.batch_size;
  }
  report.peak_pss_mb = peak_pss_mb(team.pids());
  return report;
}

// In batches of the training size, which are known to fit in memory.
double accuracy(const Trainer& trainer, const Split& data, const TrainOptions& options) {
  double correct = 0;
  for (std::int64_t first = 0; first < data.size(); first += options.batch_size) {
    const CallOptions call{.batch = Range{first, std::min(first + options.batch_size, data.size())},
                           .slices = options.slices};
    correct += trainer.count_correct({data.x, data.y}, call)[0].item<double>();
  }
  return correct / static_cast<double>(data.size());
}

}  // namespace

Report train(const TrainOptions& options) {
  const Model model = find_model(options.model);
  if (options.save) require_writable(*options.save);
  Team team =
      tutti::fork(options.team);  // Before any data is read, or every process would keep it.
  const Dataset data = load_dataset(team, options);
  const Trainer trainer = compile(team, model, data, options);
  if (options.init) load_weights(team, trainer.net, *options.init);
  team.distribute();

  Report report = fit(team, trainer, data.train, options);
  if (options.save) save_weights(team, trainer.net, *options.save);
  if (data.test) report.accuracy = accuracy(trainer, *data.test, options);
  return report;
}

}  // namespace tutti::app
