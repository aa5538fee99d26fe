// The speed of training: by model, by workers, and as a pipeline.
#include <map>

#include "bench/runs.hpp"
#include "datasets.hpp"
#include "models.hpp"
#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {
namespace {

const Column model_column{"model", "Model"};
const Column workers_column{"workers", "Workers"};
const Column speed_column{"samples_per_s", "Samples/s"};
const Column speedup_column{"speedup", "Speed-up"};

// Counts both the forward and the backward pass.
double flops_per_sample(const Case& of, const Dataset& data) {
  const Array& samples = data.train.x;
  std::vector<Dim> dims{rows};
  dims.insert(dims.end(), samples.shape().begin() + 1, samples.shape().end());
  const Model model = find_model(of.model);
  const Expr x = input("x", {model.takes_tokens ? DType::i64 : DType::f32, dims});
  const nn::Module net(0);
  const Expr logits = model.logits(net, x, {data.classes, true});
  const Expr loss = mean(cross_entropy(logits, input<std::int64_t>("y", {rows})));
  return flops(nn::gradients(loss, net.parameters()));
}

std::vector<double> flops_per_sample(Team& team, const std::vector<Case>& cases) {
  std::map<std::string, Dataset> loaded;
  std::vector<double> counts;
  for (const Case& of : cases) {
    if (!loaded.contains(of.dataset)) loaded.emplace(of.dataset, load_dataset(team, of.subject()));
    counts.push_back(flops_per_sample(of, loaded.at(of.dataset)));
  }
  return counts;
}

// Returns 1, 2, 4 and so on up to the team's size, and on the CPU also four times that size.
std::vector<int> worker_counts(const Team& team) {
  std::vector<int> counts;
  for (int count = 1; count < team.size(); count *= 2) counts.push_back(count);
  counts.push_back(team.size());
  if (team.device() == DeviceKind::cpu) counts.push_back(4 * team.size());
  return counts;
}

}  // namespace

Table measure_training(const Bench& bench) {
  const std::vector<Case> cases = chosen_cases(bench.settings, suite_models());
  const std::vector<double> work = flops_per_sample(bench.team, cases);
  const double peak = bench.machine.peak_flops(bench.team, bench.settings.seconds);
  const auto runs =
      map_to_vector(cases, [&](const Case& of) { return Run{of, bench.team.size()}; });
  Table table{rounds_method(bench.settings) +
                  "FLOPs are those of direct products and convolutions, forward and backward, so "
                  "Winograd's method can pass 100% of the peak. Start-up runs to the end of the "
                  "first step. Memory is the peak PSS of all processes, with the data set.",
              {model_column,
               {"batch_size", "Batch"},
               speed_column,
               {"mflop_per_sample", "MFLOP/sample"},
               {"gflops", "GFLOP/s"},
               {"percent_of_peak", "% of peak"},
               {"startup_s", "Start-up s"},
               {"peak_pss_mb", "MiB"}}};
  for (std::size_t i = 0; const Speed& speed : best_of_rounds(bench, runs)) {
    const double rate = work[i] * speed.samples_per_s;
    table.rows.push_back({cases[i].model, cases[i].batch_size, speed.samples_per_s, work[i] / 1e6,
                          rate / 1e9, 100 * rate / peak, speed.startup_s, speed.peak_pss_mb});
    ++i;
  }
  return table;
}

Table measure_scaling(const Bench& bench) {
  Table table{rounds_method(bench.settings) + "The batch is the same for any number of workers.",
              {model_column, workers_column, speed_column, speedup_column}};
  for (const Case& of : chosen_cases(bench.settings, {"cnn_3_layers", "resnet18"})) {
    std::vector<Run> runs;
    for (const int workers : worker_counts(bench.team)) runs.push_back({of, workers});
    const std::vector<Speed> speeds = best_of_rounds(bench, runs);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const double speed = speeds[i].samples_per_s;
      table.rows.push_back({of.model, runs[i].workers, speed, speed / speeds[0].samples_per_s});
    }
  }
  return table;
}

Table measure_pipeline(const Bench& bench) {
  constexpr int slices = 16;
  const Case of = case_for("deep_mlp", bench.settings);
  const std::vector<Run> runs{{of, 1}, {of, 1, 1, slices}, {of, 2, 2, slices}};
  const std::vector<Speed> speeds = best_of_rounds(bench, runs);
  const double alone = std::max(speeds[0].samples_per_s, speeds[1].samples_per_s);
  Table table{
      rounds_method(bench.settings) +
          "Each stage has one worker. The speed-up is over the faster way to run one stage.",
      {model_column,
       {"batch_size", "Batch"},
       {"stages", "Stages"},
       {"slices", "Slices"},
       speed_column,
       speedup_column}};
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const double speed = speeds[i].samples_per_s;
    table.rows.push_back(
        {of.model, of.batch_size, runs[i].stages, runs[i].slices, speed, speed / alone});
  }
  return table;
}

}  // namespace tutti::app::bench
