// Each misuse names the value and the line that built it, and leaves the team usable.
#include "test/support/checks.hpp"
#include "test/support/teams.hpp"

namespace tutti::test {

TEST_CASE("bad arguments") {
  Team team = team_of(3);
  const auto [x, x_line] = std::pair(input<float>("x", {rows, 2}), here());
  const auto [y, y_line] = std::pair(input<std::int32_t>("y", {rows}), here());
  const Expr count = input<std::int32_t>("count", {});
  const auto [losses, loss_line] = std::pair(cross_entropy(x, y), here());
  const Shared total = shared("total", scalar<std::int32_t>(0));
  const auto f = team.function({.name = "step",
                                .inputs = {x, y, count},
                                .outputs = {mean(losses)},
                                .updates = {{total, total + count}}});
  const Array xs = zeros<float>({3, 2});
  const Array ys = zeros<std::int32_t>({3});

  check_error([&] { f({zeros<double>({3, 2}), ys, 1}); }, {"step", "'x'", x_line, "f64[3, 2]"});
  check_error([&] { f({zeros<float>({3}), ys, 1}); }, {"'x'", x_line, "axes"});
  check_error([&] { f({zeros<float>({3, 4}), ys, 1}); }, {"'x'", x_line, "axis 1 must be 2"});
  check_error([&] { f({xs, zeros<std::int32_t>({4}), 1}); },
              {"'x'", "'y'", y_line, "equally many"});
  check_error([&] { f({xs, ys, 0.5}); }, {"'count'", "0.5"});
  check_error([&] { f({xs, ys, 1, 2}); }, {"4 arguments"});
  check_error([&] { f({xs, ys, 1}, {.batch = std::vector<std::int64_t>{-1}}); }, {"-1", "'x'"});
  check_error([&] { f({xs, ys, 1}, {.batch = Range{2, 1}}); }, {"[2, 1)"});
  check_error([&] { f({xs, ys, 1}, {.local_batch = {Range{0, 1}}}); }, {"local_batch"});
  check_error([&] { f({xs, ys, 1}, {.slices = 0}); }, {"slices"});
  check_error([&] { f({xs, ys, 1}, {.outputs = {1}}); }, {"outputs", "1 output"});
  for (const std::int32_t label : {2, -1}) {
    const auto call = [&] { f({xs, array<std::int32_t>({3}, {0, 1, label}), 1}); };
    CHECK_THROWS_AS(call(), WorkerError);
    check_error(call,
                {"rank 2", loss_line, "cross_entropy", "'y'", "label " + std::to_string(label)});
  }
  check_near(f({xs, ys, 5})[0], {std::log(2)});
  check_near(team.gather(total), {5, 5, 5});
}

TEST_CASE("bad graphs are refused at the line that builds them") {
  const Expr x = input<float>("x", {rows, 3});
  const Expr n = input<std::int32_t>("n", {3});
  check_error([&] { x + n; }, {here(), "'x'", "'n'", "cast"});
  check_error([&] { x + input<float>("other", {4, 3}); }, {here(), "'x'", "broadcast"});
  check_error([&] { matmul(x, x); }, {here(), "matmul", "3 columns"});
  const Expr stack = input<float>("stack", {rows, 4, 3});
  check_error([&] { matmul(stack, transpose(stack)); }, {here(), "stacks", "permutation"});
  check_error([&] { transpose(stack, {-2, -1}); }, {here(), "list them all"});
  check_error([&] { n / 2; }, {here(), "'n'", "floor_divide"});
  check_error([&] { n * 0.5; }, {here(), "0.5"});
  check_error([&] { mean(n); }, {here(), "mean", "'n'"});
  check_error([&] { sum(x, 2); }, {here(), "axis 2", "'x'"});
  check_error([&] { reshape(x, {rows, 2}); }, {here(), "'x'"});
  check_error([&] { grad(x, x); }, {here(), "scalar"});
  check_error([&] { exp(Expr()); }, {here(), "empty"});
  check_error([&] { input<float>("late", {3, rows}); }, {here(), "'late'", "first axis"});
  check_error([&] { full({1 << 30, 1 << 30, 1 << 30}, 0); }, {here(), "too large"});
  check_error([&] { shared("w", ones<float>({2}), {3}); }, {here(), "'w'"});
}

TEST_CASE("bad functions are refused when they are made") {
  Team team = team_of(2);
  const auto [x, x_line] = std::pair(input<float>("x", {rows, 3}), here());
  const auto [w, w_line] = std::pair(shared("w", ones<float>({3})), here());
  const auto output = [&](const Output& value) {
    team.function({.inputs = {x}, .outputs = {value}});
  };
  check_error([&] { team.function({.outputs = {sum(x)}}); }, {"'x'", x_line, "does not list"});
  const auto [doubled, doubled_line] = std::pair(w * 2, here());
  check_error([&] { team.function({.updates = {{w, w + 1}, {w, doubled}}}); },
              {"'w'", w_line, doubled_line, "twice"});
  check_error([&] { team.function({.inputs = {x}, .updates = {{w, x * 2}}}); }, {"'w'", here()});
  check_error([&] { team.function({.updates = {{w, sum(w)}}}); }, {"'w'", here()});
  check_error([&] { team.function({.inputs = {x, x}}); }, {"'x'", "twice"});
  check_error([&] { team.function({.inputs = {w}}); }, {"'w'", "tutti::input"});
  check_error([&] { team.function({.outputs = {sum(x)}, .givens = {{x, w}}}); }, {"'x'", "'w'"});
  check_error([&] { team.function({.outputs = {uniform({rows})}}); }, {here(), "rows"});
  check_error([&] { output(arange(Dim("k"))); }, {here(), "`k`"});
  const Expr pairs = matmul(x, transpose(x));
  const auto [unsqueezed, minus_line] = std::pair(sum(x, 1, true) - sum(x, 1), here());
  check_error([&] { output(unsqueezed); }, {minus_line, "[rows, 1]", "[rows]", "expand_dims"});
  check_error([&] { output(exp(per_piece(pairs))); }, {here(), "mixes"});
  check_error([&] { output({sum(global(pairs)), Reduce::sum}); }, {here(), "twice"});
  check_error([&] { output({sum(x > 0), Reduce::avg}); }, {here(), "integers"});
  check_error([&] { output({x * 2, Reduce::sum}); }, {here(), "still has `rows`"});
  check_error([&] { output({global(sum(x)), Reduce::sum}); }, {here(), "already"});
  check_error([&] { grad(combine(sum(x * w), Reduce::max), w); }, {here(), "sum and avg"});
}

TEST_CASE("what ops take on trust about names is checked at the call") {
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows, Dim("n")});
  const Expr y = input<float>("y", {Dim("n")});
  const auto [product, line] = std::pair(matmul(x, constant(ones<float>({3}))), here());
  const auto f = team.function({.inputs = {x, y}, .outputs = {product}});
  check_near(f({ones<float>({2, 3}), ones<float>({3})})[0], {3, 3});
  check_error([&] { f({ones<float>({2, 4}), ones<float>({4})}); }, {line, "'x'", "`n` (4"});
  check_error([&] { f({ones<float>({2, 3}), ones<float>({4})}); }, {"'y'", "`n`"});

  const Shared ragged = shared("ragged", ones<float>({1}), {Dim("m")});
  team.set(ragged, ones<float>({2}), 1);
  const auto g = team.function({.outputs = {{ragged, Reduce::sum}}});
  check_error([&] { g(); }, {"`m`", "rank 1"});
  check_error([&] { team.set(ragged, ones<double>({2}), 0); }, {"'ragged'", "f64[2]"});
  check_error([&] { team.all_gather(shared("fixed", ones<float>({2}))); }, {"'fixed'", "name"});
}

}  // namespace tutti::test
