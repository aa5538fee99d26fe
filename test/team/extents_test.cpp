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
