// What a training function does without being told, as it would in PyTorch.
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

struct Normed {
  // Of one channel, whose running mean starts at 0 and moves a tenth of the way.
  Expr norm(const Expr& x) const { return batch_norm(net, x); }
  Array running_mean() { return team.gather(net.variables().at(2)); }
  std::vector<Update> minimize(const Expr& loss, nn::Sync sync = nn::Sync::global) const {
    return nn::sgd().minimize(loss, net.parameters(), 0.1, sync);
  }

  Team team = tutti::fork({.workers = 2});
  nn::Module net;
  Expr a = input<double>("a", {rows, 1});
  Expr b = input<double>("b", {rows, 1});
  Array as = array<double>({4, 1}, {1, 3, 15, 21});  // Means of 2 and 18 by worker, and 10 in all.
  Array bs = array<double>({4, 1}, {19, 21, 19, 21});
};

}  // namespace

TEST_CASE_FIXTURE(Normed, "a function that trains through batch norm keeps its statistics") {
  const Expr loss = mean(square(norm(a)));
  team.function({.inputs = {a}, .outputs = {loss}})({as});
  team.function({.inputs = {a}, .updates = minimize(loss), .default_updates = false})({as});
  team.function({.inputs = {a}, .updates = minimize(loss), .update_if = loss < 0})({as});
  check_near(running_mean(), {0, 0});
  team.function({.inputs = {a}, .updates = minimize(loss)})({as});
  check_near(running_mean(), {1, 1});
  team.function({.inputs = {a}, .outputs = {grad(loss, net.parameters()[0])}})({as});
  check_near(running_mean(), {1.9, 1.9});
  team.function({.inputs = {a}, .updates = net.updates()})({as});
  check_near(running_mean(), {2.71, 2.71});
}

TEST_CASE_FIXTURE(Normed, "the statistics are those of the rows that the gradient is of") {
  const Expr loss = mean(square(norm(a)));
  team.function({.inputs = {a}, .updates = minimize(loss, nn::Sync::average)})({as});
  check_near(team.get(net.variables().at(3)), {0.9 + 0.1 * (2 + 18) / 2});
  team.function({.inputs = {a}, .updates = minimize(loss, nn::Sync::local)})({as});
  check_near(running_mean(), {0.9 + 0.2, 0.9 + 1.8});
}

TEST_CASE_FIXTURE(Normed, "a function counts each call of a batch norm that it has, and no other") {
  const Expr first = norm(a);
  const Expr second = norm(b);
  std::vector<Update> updates = minimize(mean(first * second));
  SUBCASE("by default") {}
  SUBCASE("if it lists them") { std::ranges::copy(net.updates(), std::back_inserter(updates)); }
  team.function({.inputs = {a, b}, .updates = updates})({as, bs});
  check_near(running_mean(), {2.9, 2.9});
  team.function({.inputs = {a}, .updates = minimize(mean(first))})({as});
  check_near(running_mean(), {3.61, 3.61});
  team.function({.inputs = {b}, .updates = minimize(mean(a)), .givens = {{a, second}}})({bs});
  check_near(running_mean(), {5.249, 5.249});
}

TEST_CASE("an optimizer leaves alone a parameter that the loss does not reach") {
  Team team = tutti::fork({.workers = 2});
  const Shared a = shared("a", ones<float>({20'000}));
  const Shared b = shared("b", scalar(1.F));
  const nn::Optimizer adam = nn::adam();
  team.function({.updates = adam.minimize(sum(square(a)), {a, b}, 0.1)})();
  const auto before = nn::capture(team, {a, adam.state()[0], adam.state()[1], adam.state()[2]});
  for (const nn::Sync sync : {nn::Sync::global, nn::Sync::average, nn::Sync::local}) {
    const auto gradients = nn::gradients(b * stop_gradient(sum(a)), {a, b}, sync);
    const auto changed = nn::add_weight_decay(nn::clip_by_global_norm(gradients, 1), {a, b}, 0.5);
    team.function({.updates = adam.apply({a, b}, changed, 0.1)})();
  }
  const auto after = nn::capture(team, {a, adam.state()[0], adam.state()[1], adam.state()[2]});
  for (const auto& [name, copies] : after.variables)
    CHECK(same(copies.back(), before.variables.at(name)[0]));
  CHECK(team.get(b).item<float>() < 0.75);

  const Expr hole = input<float>("hole", {});  // The loss reaches `c` once it is filled.
  const Shared c = shared("c", scalar(1.F));
  team.function({.updates = adam.minimize(square(hole), {c}, 0.1), .givens = {{hole, c * 2}}})();
  check_near(team.get(c), {0.9});
}

TEST_CASE("optimizers' states neither overflow where PyTorch's do not, nor stick near zero") {
  Team team = tutti::fork({.workers = 1});
  const Expr g = input<float>("g", {});
  const auto after = [&](const nn::Optimizer& optimizer, const Doubles& gradients) {
    const Shared w = shared("w", scalar(1.F));
    const Function step =
        team.function({.inputs = {g}, .updates = optimizer.minimize(w * g, {w}, 0.1)});
    for (const double gradient : gradients) step({gradient});
    return team.get(w);
  };
  check_near(after(nn::adam(), {1e20, 1, 1, 1}), {0.73877}, 1e-4);
  check_near(after(nn::rmsprop(), {1e20}), {0});  // The first step is rate / sqrt(1 - 0.99).
  check_near(after(nn::adadelta(), {5e19}), {1 - 0.1 * std::sqrt(1e-5)});

  const nn::Optimizer momentum = nn::momentum();
  Doubles fading(1200, 0);
  fading[0] = 1;
  after(momentum, fading);
  CHECK(team.get(momentum.state()[0]).item<float>() == 0);
}

TEST_CASE("what a sequence's padding holds, or makes of the state, reaches no gradient") {
  Team team = tutti::fork({.workers = 2});
  const Expr x = input<float>("x", {rows, Dim("steps"), 2});
  const Expr lengths = input<std::int64_t>("lengths", {rows});
  for (const Cell cell : {Cell::tanh, Cell::relu, Cell::lstm, Cell::gru}) {
    const nn::Module net;
    const Expr loss = sum(nn::last_state(rnn(net, transpose(x, {1, 0, 2}), 17, cell), lengths));
    const std::vector<Expr> gradients = grad(loss, net.parameters());
    const Function f =
        team.function({.inputs = {x, lengths}, .outputs = {gradients.begin(), gradients.end()}});
    const Array two = array<std::int64_t>({1}, {2});
    const std::vector<Array> want = f({random_array({1, 2, 2}, 1, DType::f32), two});
    for (const float padding : {3e38F, -INFINITY, NAN}) {
      Array padded = random_array({1, 9, 2}, 1, DType::f32);
      std::fill_n(padded.values<float>().begin() + 4, 14, padding);
      const std::vector<Array> got = f({padded, two});
      for (std::size_t i = 0; i < got.size(); ++i) check_near(got[i], doubles(want[i]));
    }
    Array spoilt = ones<float>({1, 2, 2});  // Within the length, a NaN still shows.
    spoilt.values<float>()[0] = NAN;
    if (cell != Cell::relu) CHECK(std::isnan(doubles(f({spoilt, two})[0])[0]));
  }
}

TEST_CASE("a gradient that is scaled or clipped still tells that the loss does not reach it") {
  Team team = tutti::fork({.workers = 1});
  const Shared used = shared("used", scalar(1.0)), unused = shared("unused", scalar(1.0));
  const nn::Optimizer optimizer = nn::momentum();
  team.function({.updates = optimizer.minimize(used + unused, {used, unused}, 0.5)})();
  std::vector<Expr> gradients = nn::gradients(square(used), {used, unused});
  for (Expr& gradient : gradients) gradient = clip(gradient / 4, -1, 1);
  team.function({.updates = optimizer.apply({used, unused}, gradients, 0.5)})();
  CHECK(team.get(unused).item<double>() == 0.5);
}

TEST_CASE("global max pooling gives a tie's gradient to the first, as pooling does") {
  Team team = tutti::fork({.workers = 2});
  const Expr x = input<double>("x", {rows, 1, 2, 2});
  const Function f =
      team.function({.inputs = {x}, .outputs = {grad(sum(nn::global_max_pool2d(x)), x)}});
  CHECK(doubles(f({array<double>({2, 1, 2, 2}, {0, 3, 3, 1, 2, 2, 2, 2})})[0]) ==
        Doubles{0, 1, 0, 0, 1, 0, 0, 0});
}

TEST_CASE("weights load under the names of a wrapped model, and by position") {
  Team team = tutti::fork({.workers = 1});
  const nn::Module net;
  const Shared weight = net["module"]["fc"].parameter("weight", {1, 2}, nn::constant_init(0));
  for (const char* name :
       {"module.fc.weight", "module.module._checkpoint_wrapped_module.fc._orig_mod.weight"}) {
    net.set_weights(team,
                    {{name, array<double>({1, 2}, {1, 2})}, {"bn.num_batches_tracked", scalar(1)}});
    CHECK(doubles(team.get(weight)) == Doubles{1, 2});
    net.set_weights(team, {{"arr_0", array<float>({2, 1}, {3, 4})}});
    CHECK(doubles(team.get(weight)) == Doubles{3, 4});
  }
}

}  // namespace tutti::test
