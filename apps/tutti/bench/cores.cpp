// What a machine with many cores would have to do, and what a second core adds to a few rows.
#include <algorithm>
#include <ctime>

#include "bench/runs.hpp"
#include "bench/timing.hpp"
#include "text.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {
namespace {

struct Subject {
  const char* model;
  int batch_size;
  const char* optimizer = "sgd";
};

// --models replaces the subjects.
std::vector<Case> cases_of(const Settings& settings, std::initializer_list<Subject> subjects) {
  if (!settings.models.empty()) return chosen_cases(settings, {});
  std::vector<Case> cases;
  for (const auto& [model, batch_size, optimizer] : subjects) {
    Case& of = cases.emplace_back(case_for(model, settings));
    of.batch_size = settings.batch_size.value_or(batch_size);
    of.optimizer = optimizer;
    of.learning_rate = 1e-4;
  }
  return cases;
}

double thread_cpu_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

// This thread's CPU time for a call that adds the sum of a few rows to each of so many variables.
double master_seconds(Team& team, int variables, double seconds) {
  const Expr x = input<float>("x", {rows});
  FunctionSpec spec{.inputs = {x}};
  for (int i = 0; i < variables; ++i) {
    const Shared total = shared(cat("total ", i, " of ", variables), scalar(0.0F));
    spec.updates.emplace_back(total, total + sum(x));
  }
  const Function step = team.function(spec);
  const Array few = team.data(ones<float>({team.size()}));
  std::vector<double> times;
  time_repeats({seconds}, [&] {
    const double before = thread_cpu_seconds();
    step({few});
    times.push_back(thread_cpu_seconds() - before);
  });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double barrier_seconds(Team& team, double seconds) {
  constexpr int count = 100;
  const Shared start = shared("start", scalar(1.0F));
  Expr value = start;
  for (int i = 0; i < count; ++i) value = combine(value + 1, Reduce::max);
  const Function chain = team.function({.outputs = {value}});
  return time_repeats({seconds}, [&] { chain(); }).median / count;
}

}  // namespace

Table measure_many_cores(const Bench& bench) {
  Table table{rounds_method(bench.settings) +
                  "Where the workers outnumber the cores, the ratios show the work and the memory "
                  "that they add. Balance is the mean worker's CPU time over the slowest one's, "
                  "between barriers, in a run with --profile.",
              {{"model", "Model"},
               {"batch_size", "Batch"},
               {"workers", "Workers"},
               {"samples_per_s", "Samples/s"},
               {"speed_ratio", "Of 2 workers"},
               {"peak_pss_mb", "MiB"},
               {"memory_ratio", "Of 2 workers"},
               {"balance_percent", "Balance %"}}};
  for (const Case& of : cases_of(
           bench.settings,
           {{"deep_mlp", 128}, {"lasagne_mlp", 500, "adam"}, {"vgg16", 64}, {"resnet50", 64}})) {
    const std::vector<Run> runs{{of, 2}, {of, 32}};
    const std::vector<Speed> speeds = best_of_rounds(bench, runs);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      table.rows.push_back({of.model, of.batch_size, runs[i].workers, speeds[i].samples_per_s,
                            speeds[i].samples_per_s / speeds[0].samples_per_s,
                            speeds[i].peak_pss_mb, speeds[i].peak_pss_mb / speeds[0].peak_pss_mb,
                            balance_percent(bench, runs[i])});
    }
  }
  return table;
}

Table measure_few_rows(const Bench& bench) {
  Table table{rounds_method(bench.settings),
              {{"model", "Model"},
               {"batch_size", "Batch"},
               {"one_worker", "Samples/s, 1 worker"},
               {"two_workers", "2 workers"},
               {"speedup", "Speed-up"}}};
  for (const Case& of :
       cases_of(bench.settings, {{"deep_mlp", 8}, {"vgg16", 1}, {"resnet50", 2}})) {
    const std::vector<Speed> speeds = best_of_rounds(bench, {{of, 1}, {of, 2}});
    table.rows.push_back({of.model, of.batch_size, speeds[0].samples_per_s, speeds[1].samples_per_s,
                          speeds[1].samples_per_s / speeds[0].samples_per_s});
  }
  return table;
}

Table measure_master(const Bench& bench) {
  Table table{
      "Medians, in microseconds. The master's CPU time is for a call that updates 10 or 1,000 "
      "scalars, and includes its share of that work. A barrier is timed with the all-reduce of one "
      "number that it serves.",
      {{"workers", "Workers"},
       {"few_variables_us", "Master, 10 variables"},
       {"many_variables_us", "1,000 variables"},
       {"barrier_us", "Barrier"}}};
  const double seconds = bench.settings.seconds;
  for (const int workers : {2, 16, 64}) {
    Team team = tutti::fork({.workers = workers, .device = DeviceKind::cpu});
    table.rows.push_back({workers, 1e6 * master_seconds(team, 10, seconds),
                          1e6 * master_seconds(team, 1000, seconds),
                          1e6 * barrier_seconds(team, seconds)});
  }
  return table;
}

}  // namespace tutti::app::bench
