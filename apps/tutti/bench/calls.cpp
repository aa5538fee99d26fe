// The cost of a call that has next to nothing to do.
#include "bench/futex.hpp"
#include "bench/sections.hpp"
#include "bench/timing.hpp"
#include "tutti/ops.hpp"

namespace tutti::app::bench {

Table measure_calls(const Bench& bench) {
  Team& team = bench.team;
  const Budget budget{bench.settings.seconds, &team};
  const Expr x = input<float>("x", {rows});
  const Function empty = team.function({});
  const Function total = team.function({.inputs = {x}, .outputs = {sum(x)}});
  const Array few = team.data(ones<float>({4 * std::int64_t{team.size()}}));

  const double futex = futex_round_trip(budget.seconds);
  Table table{
      "The median. The sum is of 4 floats a worker, from team.data. For the futex, two processes "
      "on different cores wake each other in turn.",
      {{"call", "Call"}, {"microseconds", "Microseconds"}, {"of_futex", "Of the futex"}}};
  const auto add = [&](const char* name, double time) {
    table.rows.push_back({name, time * 1e6, time / futex});
  };
  add("empty", time_repeats(budget, [&] { empty(); }).median);
  add("sum", time_repeats(budget, [&] { total({few}); }).median);
  add("futex round trip", futex);
  return table;
}

}  // namespace tutti::app::bench
