#include <cmath>

#include "test/support/checks.hpp"
#include "tutti/tutti.hpp"

using namespace tutti;
using namespace tutti::test;

TEST_CASE("initializers have the right mean and variance") {
  const auto moments = [](const nn::Initializer& initial) {
    std::vector<double> sums(2);
    for (const double value : doubles(initial({200, 200}, 5))) {
      sums[0] += value / 40000;
      sums[1] += value * value / 40000;
    }
    return sums;
  };
  check_close(moments(nn::uniform_init(0.6)), {0, 0.12}, 0.01);
  check_close(moments(nn::normal_init(0.5)), {0, 0.25}, 0.01);
  check_close(moments(nn::constant_init(2)), {2, 4}, 1e-9);
  CHECK_REFUSED(nn::uniform_init(-1), "bound");
  CHECK_REFUSED(nn::normal_init(NAN), "deviation");
}

TEST_CASE("a first value depends on the seed and the name alone") {
  Team team = tutti::fork({.workers = 1});
  const auto make = [&](const nn::Module& net, const char* branch) {
    return team.get(net[branch].parameter("w", {5}, nn::normal_init(1)));
  };
  const nn::Module net(1);
  const Array a = make(net, "a");
  const Array b = make(net, "b");
  CHECK(!same(a, b));
  CHECK(same(b, make(nn::Module(1), "b")));
  CHECK(!same(b, make(nn::Module(1 + (1ULL << 32)), "b")));
}

TEST_CASE("linear is x W' + b over the last axis, in the dtype of x") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 1, 2});
  auto f = team.function({.inputs = {x},
                          .outputs = {linear(net["fc1"], x, 3), linear(net["fc1"], -x, 3),
                                      linear(net["fc10"], x, 1, false)}});
  CHECK(net.parameters().size() == 3);
  CHECK(net["fc1"].parameters().size() == 2);
  for (const auto& [name, value] : net.weights(team)) {
    for (const double element : doubles(value)) CHECK(std::abs(element) <= std::sqrt(0.5));
  }

  net["fc1"].set_weights(team, {{"weight", array<float>({3, 2}, {1, 2, 3, 4, 5, 6})},
                                {"bias", array<double>({3}, {10, 20, 30})}});
  net["fc10"].set_weights(team, {{"weight", array<double>({1, 2}, {7, 8})}});
  const auto got = f({array<double>({2, 1, 2}, {1, 0, 1, 1})});
  CHECK(same(got[0], array<double>({2, 1, 3}, {11, 23, 35, 13, 27, 41})));
  CHECK(same(got[1], array<double>({2, 1, 3}, {9, 17, 25, 7, 13, 19})));
  CHECK(same(got[2], array<double>({2, 1, 1}, {7, 15})));
}

TEST_CASE("weights that do not fit are refused, and change nothing") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  linear(net["fc"], input<float>("x", {rows, 2}), 1);
  const Array before = net.weights(team).at("fc.weight");
  const std::pair<std::string, Array> weight{"fc.weight", ones<float>({1, 2})};
  const Array bias = ones<float>({1});
  CHECK_REFUSED(net.set_weights(team, {weight}), "lack fc.bias");
  CHECK_REFUSED(net.set_weights(team, {weight, {"fc.bias", bias}, {"z", bias}}), "have z");
  CHECK_REFUSED(net.set_weights(team, {weight, {"fc.bias", ones<float>({2})}}), "fc.bias as f32");
  CHECK_REFUSED(net.set_weights(team, {weight, {"fc.bias", ones<int>({1})}}), "fc.bias as i32");
  CHECK(same(net.weights(team).at("fc.weight"), before));
}

TEST_CASE("Lasagne's weights are refused for a model with a statistic, whatever its name") {
  Team team = tutti::fork({.workers = 1});
  const nn::Module net;
  linear(net["fc"], input<float>("x", {rows, 2}), 3, /*bias=*/false);
  const Shared spread = net.statistic("spread", {3}, nn::constant_init(1));
  net["fc"].freeze();
  REQUIRE(net.statistics().size() == 1);
  CHECK(net.statistics()[0].name() == spread.name());
  CHECK_REFUSED(
      net.set_weights(team, {{"arr_0", ones<float>({2, 3})}, {"arr_1", ones<float>({3})}}),
      "Lasagne keeps batch norm in another form");
}

TEST_CASE("misuse of a layer cites the caller's line") {
  const nn::Module net;
  const Expr x = input<float>("x", {rows, 2});
  const auto at = [](int line) { return "module.cpp:" + std::to_string(line); };
  linear(net, x, 3);
  CHECK_REFUSED(linear(net, x, 4), "a branch of its own");
  CHECK_REFUSED(linear(net, x, 4), at(__LINE__).c_str());
  CHECK_REFUSED(linear(net, cast(x, DType::f64), 3), at(__LINE__).c_str());
  CHECK_REFUSED(linear(net, x, 0), "at least 1");
  CHECK_REFUSED(linear(net, transpose(x), 3), "fixed length");
  CHECK_REFUSED(linear(net, sum(x), 3), "fixed length");
  CHECK_REFUSED(linear(net, cast(x, DType::u8), 3), "cast it");
  CHECK_REFUSED(net.parameter("p", {2}, [](auto&&...) { return scalar(1.F); }), "initializer of p");
}

TEST_CASE("a branch lists only its own variables, in the order in which they were made") {
  const nn::Module net;
  for (const char* name : {"a.z", "a0.w", "a.b.w", "a-.w", "b.w", "a.c"})
    net.parameter(name, {1}, nn::constant_init(0));
  net["a"].statistic("m", {1}, nn::constant_init(0));
  const auto names = [](const std::vector<Shared>& variables) {
    std::string all;
    for (const Shared& variable : variables) all += variable.name() + ' ';
    return all;
  };
  CHECK(names(net["a"].parameters()) == "a.z a.b.w a.c ");
  CHECK(names(net["a"].variables()) == "a.z a.b.w a.c a.m ");
  CHECK(names(net.parameters()) == "a.z a0.w a.b.w a-.w b.w a.c ");
  CHECK(net["c"].variables().empty());
}
