// Extents that are expressions of names, against the same model built for each size as numbers.
#include <functional>

#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {
namespace {

// x is f64[n, steps, 2].
const std::pair<const char*, std::function<Expr(const Expr& x)>> sized_models[] = {
    {"shifted by one", [](auto& x) { return slice(x, 1, 1) * slice(x, 1, 0, -1); }},
    {"strided", [](auto& x) { return slice(x, 1, 1, {}, 3); }},
    {"backward", [](auto& x) { return slice(x, 1, -2, 0, -2); }},
    {"halves", [](auto& x) { return slice(x, 1, x.dims()[1] / 2, -1); }},
    {"the last half", [](auto& x) { return slice(x, 1, -(x.dims()[1] / 2)); }},
    {"a table's first rows",
     [](auto& x) { return x * slice(constant(random_array({9, 2}, 1)), 0, 0, x.dims()[1]); }},
    {"joined", [](auto& x) { return concatenate({sin(x), slice(x, 1, 2), ones_like(x)}, 1); }},
    {"padded to a multiple",
     [](auto& x) {
       const Dim steps = x.dims()[1];
       const Expr padded = pad(x, {{0, 0}, {0, (steps + 3) / 4 * 4 - steps}, {1, 0}}, 2);
       return sum(reshape(padded, {x.dims()[0], -1, 4, 3}), 2);
     }},
    {"reflected", [](auto& x) { return pad(x, {{0, 0}, {2, 1}, {0, 0}}, PadMode::reflect); }},
    {"flattened tokens", [](auto& x) { return sin(reshape(slice(x, 1, 1), {-1, 2})); }},
    {"differences of rows", [](auto& x) { return square(slice(x, 0, 1) - slice(x, 0, 0, -1)); }},
    {"the row before",
     [](auto& x) { return x * pad(slice(x, 0, 0, -1), {{1, 0}, {0, 0}, {0, 0}}); }},
    {"pairs of rows", [](auto& x) { return prod(reshape(x, {-1, 2, x.dims()[1] * 2}), 1); }},
    {"two halves of the rows", [](auto& x) { return split(x, 2)[0] * sin(split(x, 2)[1]); }},
    {"the middle row", [](auto& x) { return take(sort(x, 0), extent(x.dims()[0] / 2)); }},
    {"a table by the row",
     [](auto& x) {
       return x * slice(constant(random_array({20, 1, 1}, 1)), 0, x.dims()[0], x.dims()[0] * 2);
     }},
    {"a convolution along the rows",
     [](auto& x) { return conv1d(transpose(x, {1, 2, 0}), constant(random_array({1, 2, 3}, 1))); }},
};

}  // namespace

TEST_CASE("one function serves every size, with the answers and gradients of fixed sizes") {
  Team alone = tutti::fork({.workers = 1, .device = DeviceKind::reference});
  Team team = team_of(3);
  const std::size_t stride = device() == DeviceKind::cuda ? 5 : 1;
  for (std::size_t at = 0; at < std::size(sized_models); at += stride) {
    INFO(std::string(sized_models[at].first));
    const auto function = [&](Team& on, Dim count, Dim steps) {
      const Expr x = input<double>("x", {count, steps, 2});
      const Expr y = sized_models[at].second(x);
      return on.function({.inputs = {x}, .outputs = {y, grad(sum(sin(y)), x)}});
    };
    const Function named = function(team, rows, Dim("steps"));
    for (const auto& [count, steps] : {std::pair(4, 2), {8, 5}, {4, 8}}) {
      const Array xs = random_array({count, steps, 2}, steps);
      const auto want = function(alone, count, steps)({xs});
      const auto got = named({xs}, {.slices = count / 4});
      for (const int i : {0, 1}) {
        CHECK(got[i].shape() == want[i].shape());
        check_near(got[i], doubles(want[i]), 1e-12);
      }
    }
  }
}

TEST_CASE("a cache of keys and values grows from call to call") {
  Team team = team_of(2);
  const Expr all = input<double>("all", {rows, 1, Dim("steps"), 2});
  const Array tokens = random_array({3, 1, 4, 2}, 1);
  const auto whole =
      team.function({.inputs = {all}, .outputs = {attention(all, all, all, {.causal = true})}});

  const Shared cache = shared("cache", zeros<double>({3, 1, 0, 2}), {rows, 1, Dim("past"), 2});
  const Expr fresh = slice(all, 2, cache.dims()[2], cache.dims()[2] + 2);
  const Expr seen = concatenate({cache, fresh}, 2);
  const auto decode = team.function({.inputs = {all},
                                     .outputs = {attention(fresh, seen, seen, {.causal = true})},
                                     .updates = {{cache, seen}}});
  const Array first = decode({tokens})[0];
  const Array second = decode({tokens})[0];
  const Expr joined = concatenate({constant(first), constant(second)}, 2);
  check_near(team.function({.outputs = {joined}})({})[0], doubles(whole({tokens})[0]), 1e-12);
  check_error([&] { decode({tokens}); }, {"slice", "`steps` (4 in this call)", "`past` is 4"});
  CHECK(team.get(cache).shape() == Shape{3, 1, 4, 2});
}

TEST_CASE("a bank of all the rows so far grows from call to call") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows});
  const Shared bank = shared("bank", zeros<double>({0}), {Dim("kept")});
  const auto keep = team.function({.inputs = {x}, .updates = {{bank, concatenate({bank, x})}}});
  keep({array<double>({3}, {1, 2, 3})});
  keep({array<double>({2}, {4, 5})});
  check_near(team.get(bank, 1), {1, 2, 3, 4, 5});
}

TEST_CASE("names are settled in whatever order the inputs come") {
  Team team = team_of(2);
  const auto [a, b, c] = std::array{Dim("a"), Dim("b"), Dim("c")};
  const auto f = team.function(
      {.inputs = {input<float>("x", {b + c}), input<float>("y", {a + b}), input<float>("z", {a})},
       .outputs = {extent(c)}});
  check_near(f({zeros<float>({9}), zeros<float>({5}), zeros<float>({2})})[0], {6});
}

TEST_CASE("heads share keys in groups, also with names for their numbers and with no batch") {
  Team team = team_of(2);
  const Expr q = input<double>("q", {Dim("heads"), 3, 2});
  const Expr k = input<double>("k", {Dim("groups"), 3, 2});
  const Expr repeated = take(k, constant(array<std::int64_t>({4}, {0, 0, 1, 1})));
  const auto f = team.function(
      {.inputs = {q, k},
       .outputs = {attention(q, k, k), attention(reshape(q, {4, 3, 2}), repeated, repeated)}});
  const auto results = f({random_array({4, 3, 2}, 1), random_array({2, 3, 2}, 2)});
  check_near(results[0], doubles(results[1]), 1e-12);
}

TEST_CASE("an infinite pixel reaches only those that are made from it") {
  Team team = team_of(2);
  const Expr x = input<double>("x", {rows, 1, Dim("width")});
  const auto f =
      team.function({.inputs = {x}, .outputs = {resize(x, {3}, Interpolation::linear, true)}});
  check_near(f({array<double>({1, 1, 2}, {1, INFINITY})})[0], {1, INFINITY, INFINITY});
}

TEST_CASE("a condition that fails names the line and the values") {
  Team team = team_of(2);
  const Dim n("n");
  const Expr x = input<float>("x", {rows, n});
  const auto run = [&](const Expr& y, std::int64_t length) {
    return team.function({.inputs = {x}, .outputs = {y}})({zeros<float>({3, length})})[0].shape();
  };
  const char* too_short = "`n - 5` (-2 in this call, where `n` is 3)";
  check_error([&] { run(slice(x, 1, 5), 3); }, {here(), too_short});
  check_error([&] { run(split(x, 2, 1)[0], 3); }, {here(), "split", "(3 in this call)"});
  check_error([&] { run(reshape(x, {-1, 2 * n}), 4); }, {here(), "`team rows` is 3"});
  check_error([&] { run(arange(6 / (n - 1)), 1); }, {here(), "divides by 0"});
  CHECK_REFUSED(run(slice(x, 1, -(n / 2)), 1), "`n / 2` (0");  // Minus zero would be the front.
  CHECK_REFUSED(run(pad(x, {{0, 0}, {0, 4 - n}}, PadMode::reflect), 6), "(-2 in this call");
  const Expr images = reshape(x, {rows, 1, n, 1});
  check_error([&] { run(max_pool2d(images, {2, 1}), 1); }, {here(), "`n / 2` (0"});
  check_error([&] { return x + slice(x, 1, 1); }, {here(), "[rows, n - 1]"});
  check_error([&] { run(per_piece(sum(slice(x, 0, 1))), 1); }, {here(), "for each micro-batch"});

  const Expr tokens = input<float>("tokens", {rows, 2 * n + 1});
  const auto f = team.function({.inputs = {tokens}, .outputs = {extent(n)}});
  check_near(f({zeros<float>({1, 7})})[0], {3});
  CHECK_REFUSED(f({zeros<float>({1, 6})}), "must be `n * 2 + 1` for a whole `n`");
}

}  // namespace tutti::test
