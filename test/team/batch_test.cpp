// `batch` and `local_batch` on scattered variables, and FunctionSpec::minibatch. These cases also
// run on several hosts, where a team may be larger than was asked for.
#include <numeric>
#include <tutti/nn.hpp>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

using Indices = std::vector<std::int64_t>;

Array row_numbers(std::int64_t count) {
  Array numbers = zeros<double>({count});
  const auto values = numbers.values<double>();
  std::iota(values.begin(), values.end(), 0.0);
  return numbers;
}

// Gives each worker as many of the rows as `engine` likes, which may be none.
void scatter_at_random(Team& team, const Shared& variable, const Array& value,
                       std::mt19937_64& engine) {
  const std::int64_t total = value.shape()[0];
  std::int64_t first = 0;
  for (int rank = 0; rank < team.size(); ++rank) {
    const auto drawn = static_cast<std::int64_t>(engine() % (total - first + 1));
    const std::int64_t end = rank + 1 == team.size() ? total : first + drawn;
    team.set(variable, value.slice(first, end), rank);
    first = end;
  }
}

void split_like(Team& team, const Shared& variable, const Shared& model) {
  const Array whole = team.get(variable);
  std::int64_t first = 0;
  for (int rank = 0; const Shape& shape : team.shapes(model)) {
    team.set(variable, whole.slice(first, first + shape[0]), rank++);
    first += shape[0];
  }
}

// Returns some of the numbers below `total`, each at most once, in any order.
Indices distinct_rows(std::int64_t total, std::mt19937_64& engine) {
  Indices all(total);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::shuffle(all, engine);
  all.resize(engine() % (total + 1));
  return all;
}

// Sets `options` to choose rows of `variable` in one of four ways, and returns their numbers.
Indices choose_at_random(Team& team, const Shared& variable, std::int64_t total,
                         CallOptions& options, std::mt19937_64& engine) {
  const std::uint64_t way = engine() % 6;
  Indices picked;
  if (way < 3) {
    options.batch = picked = distinct_rows(total, engine);
  } else if (way == 3) {
    std::int64_t before = 0;
    for (const Shape& shape : team.shapes(variable)) {
      const Indices own = distinct_rows(shape[0], engine);
      options.local_batch.emplace_back(own);
      for (const std::int64_t row : own) picked.push_back(before + row);
      before += shape[0];
    }
  } else {
    const auto cut = [&] { return way == 4 ? static_cast<std::int64_t>(engine() % 5) : 0; };
    const Range range{cut(), total - cut()};
    if (way == 4) options.batch = range;
    for (std::int64_t row = range.begin; row < range.end; ++row) picked.push_back(row);
  }
  return picked;
}

TEST_CASE("a series of batches reads and updates scattered rows as plain loops do") {
  constexpr std::int64_t total = 13;
  for (const int workers : {1, 3}) {
    std::mt19937_64 engine(workers);
    Team team = team_of(workers);
    const Shared state = shared("state", zeros<double>({total, 2}), {rows, 2});
    const Shared numbers = shared("numbers", row_numbers(total), {rows});
    const Shared marks = shared("marks", zeros<std::uint8_t>({total}), {rows});  // It is not read.
    const Shared calls = shared("calls", scalar(0.0));
    const Expr fresh = input<double>("fresh", {rows});
    const Expr wanted = input<double>("wanted", {});
    const Function f = team.function({.inputs = {fresh, wanted},
                                      .outputs = {state, numbers},
                                      .updates = {{state, state + expand_dims(fresh + numbers, 1)},
                                                  {marks, cast(fresh, DType::u8)},
                                                  {calls, calls + 1}},
                                      .update_if = wanted > 0,
                                      .minibatch = {fresh}});
    Doubles want_state(2 * total);
    Doubles want_marks(total);
    double want_calls = 0;
    for (int round = 0; round < 60; ++round) {
      INFO(workers, " workers, round ", round);
      if (round % 12 == 11) {
        want_state = doubles(random_array({total, 2}, round));
        scatter_at_random(team, state, array<double>({total, 2}, want_state), engine);
        scatter_at_random(team, numbers, row_numbers(total), engine);
      }
      CallOptions options{.slices = 1 + static_cast<int>(engine() % 3)};
      const Indices picked = choose_at_random(team, state, total, options, engine);
      if (!options.local_batch.empty()) {
        for (const Shared& other : {numbers, marks}) split_like(team, other, state);
      }
      const bool updates = engine() % 5 != 0;
      const Arguments arguments{row_numbers(std::ssize(picked)), updates ? 1 : 0};
      const auto results = engine() % 4 == 0 ? f.solo(arguments, options) : f(arguments, options);

      Doubles read;
      for (double position = 0; const std::int64_t row : picked) {
        for (const std::int64_t at : {2 * row, 2 * row + 1}) {
          read.push_back(want_state[at]);
          if (updates) want_state[at] += position + static_cast<double>(row);
        }
        if (updates) want_marks[row] = position;
        position += 1;
      }
      want_calls += updates ? 1 : 0;
      check_near(results[0], read, 1e-12);
      check_near(results[1], Doubles(picked.begin(), picked.end()));
      check_near(team.get(state), want_state, 1e-12);
      check_near(team.get(marks), want_marks);
      check_near(team.get(calls, team.size() - 1), {want_calls});
    }
  }
}

TEST_CASE("a batch of scattered data gives the bits of the same batch of an input") {
  const Array data = random_array({9, 3}, 1);
  const Indices picked{8, 0, 8, 4, 1, 1, 7};
  const Expr x = input<double>("x", {rows, 3});
  const Shared scattered = shared("scattered", data, {rows, 3});
  const std::vector<Output> both{x + uniform({rows, 3}, DType::f64), sum(x, 0)};
  Team one = team_of(3);
  const auto want = one.function({.inputs = {x}, .outputs = both})({data}, {.batch = picked});
  Team other = team_of(3);
  const Function f = other.function({.outputs = both, .givens = {{x, scattered}}});
  CHECK(std::ranges::equal(f({}, {.batch = picked}), want, same));
  f.set_finished_calls(0);
  CHECK(same(f({}, {.batch = picked, .slices = 2})[0], want[0]));
  f.set_finished_calls(0);
  CHECK(same(f.solo({}, {.batch = picked})[0], want[0]));
}

TEST_CASE("`batch` picks from inputs and variables alike, but not from those in `minibatch`") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Expr fresh = input<double>("fresh", {rows});
  const Shared z = shared("z", array<double>({3}, {100, 200, 300}), {rows});
  const auto summing = [&](std::vector<Expr> minibatch) {
    return team.function(
        {.inputs = {x, fresh}, .outputs = {x + fresh + z}, .minibatch = std::move(minibatch)});
  };
  const Array three = array<double>({3}, {10, 20, 30});
  const Array five = array<double>({5}, {10, 20, 30, 40, 50});
  const Array noise = array<double>({3}, {1, 2, 3});
  const CallOptions turned{.batch = Indices{2, 0, 1}, .slices = 2};
  check_near(summing({})({three, noise}, turned)[0], {333, 111, 222});
  check_near(summing({fresh})({team.data(three), team.data(noise)}, turned)[0], {331, 112, 223});
  check_near(summing({fresh, z}).solo({three, noise}, turned)[0], {131, 212, 323});
  // A variable that is not as long as the inputs can only be the batch.
  const Function f = summing({fresh});
  check_near(f({five, noise}, {.batch = Indices{4, 0, 4}})[0], {151, 212, 353});

  check_error([&] { summing({})({five, noise}, turned); }, {"'x'", "'fresh'", "`minibatch`"});
  check_error([&] { f({five, five}, turned); }, {"3 of 'x'", "5 of 'fresh'", "`minibatch`"});
  check_error([&] { f({five, noise.slice(0, 2)}, {.batch = Range{0, 2}}); }, {"3 of 'z'"});
  check_error([&] { summing({x, fresh, z})({three, noise}, turned); }, {"`batch`", "has none"});
  CHECK_REFUSED(summing({x + 1}), "neither");
  const Expr whole = input<double>("whole", {3});
  CHECK_REFUSED(team.function({.inputs = {whole}, .minibatch = {whole}}), "not sliced");
}

TEST_CASE("a batch that is refused or fails leaves every row as it was") {
  Team team = team_of(2);
  const Shared z = shared("z", row_numbers(6), {rows});
  const Expr index = input<std::int64_t>("index", {rows});
  const Expr step = take(constant(array<double>({2}, {10, 20})), index);
  const Function f =
      team.function({.inputs = {index}, .updates = {{z, z + step}}, .minibatch = {index}});
  const Array good = array<std::int64_t>({2}, {0, 1});
  f({good}, {.batch = Indices{5, 0}});
  const CancelToken cancelled;
  cancelled.cancel();
  CHECK_THROWS_AS(f({array<std::int64_t>({2}, {0, 2})}, {.batch = Indices{1, 4}}), WorkerError);
  CHECK_THROWS_AS(f({good}, {.batch = Indices{1, 4}, .cancel = cancelled}), Cancelled);
  check_error([&] { f({good}, {.batch = Indices{4, 4}}); }, {"row 4 twice", "'z'"});
  check_error([&] { f({good}, {.batch = Indices{4, 6}}); }, {"index 6", "6 rows", "'z'"});
  std::vector<Selection> local(team.size(), Range{0, 0});
  local[1] = Indices{0, 0};
  check_error([&] { f({good}, {.local_batch = local}); }, {"row 0 of rank 1 twice"});
  check_near(team.get(z), {20, 1, 2, 3, 4, 15});
  f({good}, {.batch = Indices{1, 4}});
  check_near(team.get(z), {20, 11, 2, 3, 24, 15});

  const Shared wide = shared("wide", zeros<double>({6, 2}), {rows, Dim("n")});
  const Expr x = input<double>("x", {rows, Dim("m")});
  const Function store = team.function({.inputs = {x}, .updates = {{wide, x}}});
  CHECK_REFUSED(store({ones<double>({6, 3})}, {.batch = Range{0, 2}}), "only some of its rows");
  CHECK(team.get(wide).shape() == Shape{6, 2});
  CHECK_REFUSED(team.scatter(shared("fixed", zeros<double>({6})), row_numbers(6)), "`rows`");
}

TEST_CASE("an optimizer keeps state for each row of a parameter that is scattered later") {
  Team team = team_of(2);
  const Shared z = shared("z", zeros<double>({1}), {rows});
  const Expr x = input<double>("x", {rows});
  const nn::Optimizer optimizer = nn::momentum(0.5);
  const Function step =
      team.function({.inputs = {x}, .updates = optimizer.minimize(sum(square(z - x)), {z}, 0.1)});
  team.distribute();
  team.scatter(z, zeros<double>({5}));
  const Array targets = array<double>({5}, {1, 2, 3, 4, 5});
  Doubles want(5);
  Doubles velocity(5);
  for (const Indices& picked : {Indices{4, 1}, Indices{1, 3, 0}, Indices{}, Indices{3, 4}}) {
    step({targets}, {.batch = picked, .slices = 2});
    for (const std::int64_t row : picked) {
      velocity[row] = 2 * (want[row] - doubles(targets)[row]) + 0.5 * velocity[row];
      want[row] -= 0.1 * velocity[row];
    }
    check_near(team.get(z), want, 1e-12);
    check_near(team.get(optimizer.state()[0]), velocity, 1e-12);
  }
}

}  // namespace
}  // namespace tutti::test
