// `tutti bench`: its flags, and running its sections.
#include <algorithm>
#include <cctype>
#include <iostream>
#include <memory>

#include "bench/cases.hpp"
#include "bench/json.hpp"
#include "bench/sections.hpp"
#include "commands.hpp"
#include "datasets.hpp"
#include "models.hpp"

namespace tutti::app::bench {
namespace {

Table measure_machine(const Bench& bench) {
  return bench.machine.table(bench.team, bench.settings.seconds);
}

struct Section {
  Table (*measure)(const Bench&);
  bool spans_hosts = false;
  bool needs_cpu = false;
};

const std::vector<std::pair<std::string, Section>> sections{
    {"machine", {measure_machine}},
    {"calls", {measure_calls, true}},
    {"collectives", {measure_collectives, true}},
    {"training", {measure_training}},
    {"scaling", {measure_scaling}},
    {"cores", {.measure = measure_many_cores, .needs_cpu = true}},
    {"rows", {.measure = measure_few_rows, .needs_cpu = true}},
    {"master", {.measure = measure_master, .needs_cpu = true}},
    {"pipeline", {measure_pipeline}},
    {"placement", {measure_placement}}};

// A comma before a number is part of the name, as in custom_mlp:2,64,0,0.
Words split_names(const std::string& list) {
  Words names(1);
  for (const char* at = list.c_str(); *at != '\0'; ++at) {
    if (*at == ',' && std::isdigit(static_cast<unsigned char>(at[1])) == 0 && at[1] != '.') {
      names.emplace_back();
    } else {
      names.back() += *at;
    }
  }
  return names;
}

void add_choice_flags(Flags& flags, Settings& to) {
  flags.group("What to measure");
  flags.value("--only", "NAME,...", "Sections: " + names_in(sections), [&to](const auto& list) {
    to.sections = split_names(list);
    for (const std::string& name : to.sections) {
      if (std::ranges::none_of(sections, [&](const auto& known) { return known.first == name; }))
        fail("'", name, "' is not one of ", names_in(sections));
    }
  });
  flags.value("--models", "NAME,...", "In place of a section's own: any that `tutti train` knows",
              [&to](const std::string& list) {
                to.models = split_names(list);
                for (const std::string& name : to.models) find_model(name);
              });
  flags.number("--batch-size", to.batch_size, 1, "In place of each model's own");
  flags.word("--dataset", to.dataset, "In place of each image model's own: " + dataset_names());
  flags.path("--data-dir", "FOLDER", to.data_dir, "Default: /usr/share/datasets/DATASET");
  flags.number("--largest", to.largest_mib, 1, "The largest collective, in MiB")
      .shows_default(cat(to.largest_mib));
  add_team_flags(flags, to.team);
}

void add_effort_flags(Flags& flags, Settings& to) {
  flags.group("How, and the results");
  flags.number("--seconds", to.seconds, 0.0, "The time for one measurement")
      .shows_default(cat(to.seconds));
  flags.number("--rounds", to.rounds, 1, "Take the best of N runs of training")
      .shows_default(cat(to.rounds));
  const Flag json = flags.on("--json", to.json, "Print one line of JSON");
  flags.on("--list", to.list, "Only print the flags of `tutti train` for each training case")
      .excludes(json);
}

void print(const std::string& results) {
  if (!silent && !(std::cout << results << std::flush))
    fail("cannot write the results to standard output");
}

void list_cases(const Settings& settings) {
  for (const Case& of : chosen_cases(settings, suite_models()))
    print(join_strings(of.flags(), " ") + '\n');
}

std::vector<std::pair<std::string, Section>> chosen_sections(const Settings& settings,
                                                             const Team& team) {
  const int hosts = team.hosts();
  auto chosen = sections;
  std::erase_if(chosen, [&](const auto& entry) {
    const bool possible = hosts == 1 || entry.second.spans_hosts;
    const bool suits_device = team.device() != DeviceKind::cuda || !entry.second.needs_cpu;
    if (settings.sections.empty()) return !possible || !suits_device;
    const bool wanted = std::ranges::count(settings.sections, entry.first) != 0;
    if (wanted && !suits_device)
      fail("the section ", entry.first, " measures cores; give --device cpu");
    if (wanted && !possible) {
      fail("the section ", entry.first, " measures one host, but the team spans ", hosts,
           "; run it without mpirun or srun, or give --only calls,collectives");
    }
    return !wanted;
  });
  return chosen;
}

void measure(const Settings& settings) {
  Machine machine;
  Team team = tutti::fork(settings.team);
  silent = team.host() != 0;
  const auto chosen = chosen_sections(settings, team);
  if (!settings.json) {
    print(cat("device: ", device_name(team), "\nworkers: ", team.size(), "\nhosts: ", team.hosts(),
              '\n'));
  }
  std::vector<std::pair<std::string, Table>> tables;
  for (const auto& [name, section] : chosen) {
    if (!settings.json) print("\n== " + name + '\n');
    tables.emplace_back(name, section.measure({settings, machine, team}));
    if (!settings.json) print(as_text(tables.back().second));
  }
  if (settings.json) {
    print(
        as_json({{"device", device_name(team)}, {"workers", team.size()}, {"hosts", team.hosts()}},
                tables));
  }
}

}  // namespace
}  // namespace tutti::app::bench

tutti::app::Action tutti::app::bench_command(Flags& flags) {
  const auto settings = std::make_shared<bench::Settings>();
  bench::add_choice_flags(flags, *settings);
  bench::add_effort_flags(flags, *settings);
  return [settings] {
    settings->list ? bench::list_cases(*settings) : bench::measure(*settings);
    return 0;
  };
}
