// The ragged all-to-all, within a function and on variables.
#include "test/spread/training.hpp"

namespace tutti::test {
namespace {

const Kernel copies = kernel("copies", [](KernelCall& call) { call.output(0) = call.input(0); });

}  // namespace

TEST_CASE("givens and kernels work at a place") {
  const Expr placeholder = input<float>("placeholder", {rows});
  const Expr x = input<float>("x", {rows});
  const AllToAll exchange = all_to_all(cast(placeholder > 0, DType::i32), 2);
  const std::vector<Expr> parts = exchange.send(placeholder);
  const Expr copied = copies({parts[1]}, {DType::f32, parts[1].dims()});
  const Expr y = exchange.send_back({ones_like(parts[0]), copied * 2 - mean(parts[1])});
  std::array teams{team_of(2), tutti::fork({.workers = 1, .device = DeviceKind::reference})};
  for (Team& team : teams) {
    const Function f = team.function({.inputs = {x}, .outputs = {y}, .givens = {{placeholder, x}}});
    check_near(f({array<float>({3}, {-1, 2, 4})})[0], {1, 1, 5});
  }
}

TEST_CASE("each place gets its rows in batch order, however few or many they are") {
  constexpr int places = 3;
  const Expr x = input<double>("x", {rows, 2});
  const Expr to = input<std::int32_t>("to", {rows});
  const AllToAll exchange = all_to_all(to, places);
  std::vector<Expr> parts = exchange.send(x);
  FunctionSpec spec{.inputs = {x, to}};
  for (int place = 0; place < places; ++place) {
    const Expr part = parts[place];
    spec.outputs.emplace_back(stack({sum(part), max(part), extent(part.dims()[0], DType::f64)}));
    parts[place] = part * (place + 1) - sum(part, 0);
  }
  spec.outputs.emplace_back(exchange.send_back(parts));

  std::mt19937_64 random(1);
  for (const int workers : {1, 2, 4}) {
    Team team = team_of(workers);
    const Function f = team.function(spec);
    for (const std::int64_t count : {1, 3, 37, 37, 37, 90}) {
      const Array xs = random_array({count, 2}, random());
      const Doubles values = doubles(xs);
      std::vector<std::int32_t> where(count, 1);  // Every other time, all to one place.
      for (std::int32_t& place : where)
        place = count == 37 ? static_cast<int>(random() % 4) - 1 : place;
      std::vector<Doubles> summaries(places, {0, -INFINITY, 0});
      std::vector<Doubles> columns(places, {0, 0});
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (where[i / 2] < 0) continue;
        Doubles& summary = summaries[where[i / 2]];
        summary = {summary[0] + values[i], std::max(summary[1], values[i]), summary[2] + 0.5};
        columns[where[i / 2]][i % 2] += values[i];
      }
      Doubles back;
      for (std::size_t i = 0; i < values.size(); ++i) {
        const int place = where[i / 2];
        back.push_back(place < 0 ? 0 : values[i] * (place + 1) - columns[place][i % 2]);
      }
      const int slices = 1 + static_cast<int>(random() % 3);
      INFO(workers, " workers, ", count, " rows, ", slices, " slices");
      const auto got = f({xs, array<std::int32_t>({-1}, where)}, {.slices = slices});
      for (int place = 0; place < places; ++place) check_near(got[place], summaries[place], 1e-12);
      check_near(got[places], back, 1e-12);
    }
  }
}

TEST_CASE("a bad destination is an error that changes nothing") {
  Team team = team_of(2);
  const Expr to = input<std::int64_t>("to", {rows, 2});
  const Shared calls = shared("calls", scalar(0.0));
  const AllToAll exchange = all_to_all(to, 3);
  const Function f = team.function({.inputs = {to},
                                    .outputs = {exchange.send_back(exchange.send(to))},
                                    .updates = {{calls, calls + 1}}});
  const auto call = [&](std::int64_t last) {
    return f({array<std::int64_t>({2, 2}, {0, 1, 2, last})});
  };
  check_error([&] { call(3); }, {"rank 1", "all_to_all", "destination 3"});
  check_error([&] { call(-2); }, {"destination -2"});
  check_error([&] { call(2); }, {"place 2 twice"});
  check_near(call(-1)[0], {0, 1, 2, 0});
  check_near(team.get(calls), {1});
  CHECK(f({zeros<std::int64_t>({0, 2})})[0].shape() == Shape{0, 2});
}

TEST_CASE("what has no meaning at a place is refused") {
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows, 2});
  const Expr to = input<std::int64_t>("to", {rows});
  const AllToAll exchange = all_to_all(to, 2);
  const std::vector<Expr> parts = exchange.send(x);
  const auto make = [&](const Output& output) {
    team.function({.inputs = {x, to}, .outputs = {output}});
  };
  CHECK_REFUSED(parts[0] + parts[1], "rows at place 1");
  CHECK_REFUSED(parts[0] + x, "does not broadcast");
  CHECK_REFUSED(exchange.send_back({parts[1], parts[0]}), "its first axis must be");
  CHECK_REFUSED(exchange.send_back({parts[0]}), "1 part for 2 places");
  CHECK_REFUSED(exchange.send(transpose(x)), "must start with the axes of the destinations");
  CHECK_REFUSED(all_to_all(argmax(parts[0], 1), 2), "at a place already");
  CHECK_REFUSED(all_to_all(arange(4), 2), "must have `rows` first; give");
  CHECK_REFUSED(AllToAll().send(x), "is empty");
  CHECK_REFUSED(all_to_all(to, 0), "places");
  CHECK_REFUSED(end_stage(parts[0]), "send the rows back first");
  CHECK_REFUSED(copies({parts[1]}, {DType::f32, parts[0].dims()}), "whose rows differ");
  CHECK_REFUSED(copies({parts[1]}, {DType::f32, x.dims()}), "whose rows differ");
  CHECK_REFUSED(make(extent(parts[0].dims()[0])), "sends none there");
  CHECK_REFUSED(make(parts[0]), "known only at its place");
  CHECK_REFUSED(make(argmax(parts[0], 0)), "mixes");
  CHECK_REFUSED(make({sum(parts[0]), Reduce::sum}), "come from all workers");
  const Expr later = exchange.send_back(exchange.send(end_stage(x)));
  CHECK_REFUSED(make(later + end_stage(exchange.send_back(parts))), "within one stage");
}

TEST_CASE("all_to_all on a variable sends runs of rows from every worker to every other") {
  Team team = team_of(3);
  const Shared v = shared("v", array<double>({7, 1}, {0, 1, 2, 3, 4, 5, 6}), {rows, 1});
  team.all_to_all(v, {{0, 2, 1}, {0, 0, 2}, {0, 1, 1}});
  CHECK(team.shapes(v) == std::vector<Shape>{{0, 1}, {3, 1}, {4, 1}});
  check_near(team.get(v), {0, 1, 5, 2, 3, 4, 6});
  team.all_to_all(v);
  check_near(team.get(v), {0, 2, 3, 1, 4, 5, 6});

  CHECK_REFUSED(team.all_to_all(v, {{1, 1, 1}}), "one list of counts for each of the 3");
  CHECK_REFUSED(team.all_to_all(v, {{1, 1, 1}, {2, 1, -1}, {2, 0, 0}}), "rank 1 has 2 rows");
  CHECK_REFUSED(team.all_to_all(shared("fixed", zeros<float>({4}))), "cannot hold");
  CHECK_REFUSED(team.all_to_all(shared("scalar", scalar(1.0))), "no axis");
  check_near(team.get(v), {0, 2, 3, 1, 4, 5, 6});
}

}  // namespace tutti::test
