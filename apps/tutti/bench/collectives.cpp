// Times each collective on a variable, over a range of sizes.

#include "bench/sections.hpp"
#include "bench/timing.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {
namespace {

struct Collective {
  const char* name;
  bool takes_parts;  // Each worker starts with its share of the size, not with all of it.
  void (*run)(Team& team, const Shared& variable, const Array& whole);
};

constexpr Collective collectives[] = {
    {"all_reduce", false,
     [](Team& t, const Shared& v, const Array&) { t.all_reduce(v, Reduce::sum); }},
    {"reduce", false, [](Team& t, const Shared& v, const Array&) { t.reduce(v, Reduce::sum); }},
    {"broadcast", false, [](Team& t, const Shared& v, const Array&) { t.broadcast(v); }},
    {"all_to_all", false, [](Team& t, const Shared& v, const Array&) { t.all_to_all(v); }},
    {"all_gather", true, [](Team& t, const Shared& v, const Array&) { t.all_gather(v); }},
    {"gather", true, [](Team& t, const Shared& v, const Array&) { t.gather(v, Join::concat); }},
    {"scatter", true, [](Team& t, const Shared& v, const Array& whole) { t.scatter(v, whole); }}};

// The sizes start at 4 KiB, grow by factors of 16, and end with `largest`.
std::vector<std::int64_t> sizes_up_to(std::int64_t largest) {
  std::vector<std::int64_t> sizes;
  for (std::int64_t bytes = 4096; bytes < largest; bytes *= 16) sizes.push_back(bytes);
  sizes.push_back(largest);
  return sizes;
}

}  // namespace

Table measure_collectives(const Bench& bench) {
  Team& team = bench.team;
  const Shared own = shared("own", scalar(0.0F));
  for (int rank = 0; rank < team.size(); ++rank) team.set(own, scalar<float>(rank + 1), rank);

  Table table{
      "The median, in microseconds, of the whole call on an f32 variable. The size is the most "
      "that a worker holds before or after. Each worker writes its own values anew before each "
      "call.",
      {{"kib", "KiB"}}};
  for (const Collective& collective : collectives)
    table.columns.push_back({std::string(collective.name) + "_us", collective.name});
  for (const std::int64_t bytes : sizes_up_to(std::int64_t{bench.settings.largest_mib} << 20)) {
    const Array whole = team.data<float>({bytes / std::int64_t{sizeof(float)}});
    std::vector<Cell>& row = table.rows.emplace_back(1, bytes / 1024);
    for (const Collective& collective : collectives) {
      const Shared variable = shared("variable", zeros<float>({0}), {Dim("length")});
      const std::int64_t length = whole.size() / (collective.takes_parts ? team.size() : 1);
      const Function write =
          team.function({.updates = {{variable, broadcast_to(own, {length}), Scope::worker}}});
      const Timing timing = time_repeats(
          {bench.settings.seconds, &team}, [&] { collective.run(team, variable, whole); },
          [&] { write(); });
      row.emplace_back(timing.median * 1e6);
    }
  }
  return table;
}

}  // namespace tutti::app::bench
