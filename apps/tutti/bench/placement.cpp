// How much of a model one worker holds, when stages or experts spread it over the team.
#include <algorithm>
#include <numeric>

#include "bench/cases.hpp"
#include "bench/sections.hpp"
#include "trainer.hpp"

namespace tutti::app::bench {
namespace {

constexpr int most_owners = 8;

// Returns the most that any worker holds, in MiB. The variables of these models are f32.
double largest_holding(Team& team, const std::vector<Shared>& variables) {
  std::vector<double> elements(team.size());
  for (const std::vector<Shape>& shapes : team.shapes(variables)) {
    for (int rank = 0; rank < team.size(); ++rank)
      elements[rank] +=
          std::reduce(shapes[rank].begin(), shapes[rank].end(), 1.0, std::multiplies());
  }
  return std::ranges::max(elements) * sizeof(float) / (1 << 20);
}

}  // namespace

Table measure_placement(const Bench& bench) {
  Table table{
      "The variables of the worker that holds the most, by Team::shapes. deep_mlp has a stage on "
      "each worker; moe has 8 experts, and its other layers are on every worker.",
      {{"model", "Model"},
       {"workers", "Workers"},
       {"mib", "MiB"},
       {"percent_of_model", "% of the model"}}};
  for (const char* model : {"deep_mlp", "moe"}) {
    TrainOptions options = case_for(model, bench.settings).subject();
    options.mixture.experts = most_owners;
    const Dataset data = load_dataset(bench.team, options);
    double whole = 0;
    for (int workers = 1; workers <= most_owners; workers *= 2) {
      Team team = tutti::fork({.workers = workers, .device = bench.team.device()});
      options.stages = find_model(model).has_experts ? 1 : workers;
      const double held = largest_holding(team, Trainer(team, data, options).variables());
      if (workers == 1) whole = held;
      table.rows.push_back({model, workers, held, 100 * held / whole});
    }
  }
  return table;
}

}  // namespace tutti::app::bench
