// Layers against plain loops, and their gradients against finite differences.
#include <cmath>
#include <numeric>
#include <utility>

#include "test/support/checks.hpp"
#include "tutti/tutti.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

using Weights = std::map<std::string, Doubles>;

// Gives every variable random values, and returns them.
Weights randomize(Team& team, const nn::Module& net) {
  std::map<std::string, Array> arrays = net.weights(team);
  Weights weights;
  for (std::uint64_t seed = 10; auto& [name, value] : arrays) {
    value = random_array(value.shape(), seed++);
    if (name.ends_with("running_var")) {
      for (double& element : value.values<double>()) element += 1.5;
    }
    weights[name] = doubles(value);
  }
  net.set_weights(team, arrays);
  return weights;
}

// The gradient of a scalar with respect to the input x and to every parameter.
void check_gradients(Team& team, const nn::Module& net, const Expr& x, const Array& xs,
                     const Expr& scalar) {
  const Function value = team.function({.inputs = {x}, .outputs = {scalar}});
  const auto check = [&](const Expr& of, Array at, const auto& evaluate) {
    Doubles want;
    for (double& element : at.values<double>()) {
      const double old = std::exchange(element, element + 1e-5);
      const double above = evaluate(at);
      element = old - 1e-5;
      want.push_back((above - evaluate(at)) / 2e-5);
      element = old;
    }
    evaluate(at);
    check_near(team.function({.inputs = {x}, .outputs = {grad(scalar, of)}})({xs})[0], want, 1e-6);
  };
  check(x, xs.copy(), [&](const Array& at) { return value({at})[0].item<double>(); });
  for (const Shared& parameter : net.parameters()) {
    check(parameter, team.get(parameter), [&](const Array& at) {
      team.broadcast(parameter, at);
      return value({xs})[0].item<double>();
    });
  }
}

// Of channel c of [N, 2, 3, 1], over the rows from `begin` to `end`.
std::pair<double, double> moments(const Doubles& x, int c, int begin, int end) {
  double sum = 0;
  double squares = 0;
  for (int i = 6 * begin; i < 6 * end; ++i) {
    if (i / 3 % 2 != c) continue;
    sum += x[i];
    squares += x[i] * x[i];
  }
  const double n = 3 * (end - begin);
  return {sum / n, squares / n - sum * sum / n / n};
}

// One row's state after `length` steps of [steps, 3, 2], with 2 features.
Doubles state_after(const Doubles& x, Weights w, Cell cell, int row, int length) {
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  Doubles h(2);
  Doubles c(2);
  for (int t = 0; t < length; ++t) {
    Doubles z = w["bias_ih_l0"];
    Doubles from_h = w["bias_hh_l0"];
    for (std::size_t i = 0; i < z.size(); ++i) {
      for (int k = 0; k < 2; ++k) {
        z[i] += w["weight_ih_l0"][2 * i + k] * x[6 * t + 2 * row + k];
        from_h[i] += w["weight_hh_l0"][2 * i + k] * h[k];
      }
      z[i] += from_h[i];
    }
    for (int k = 0; k < 2; ++k) {
      if (cell == Cell::gru) {
        const double fresh = std::tanh(z[4 + k] - (1 - sigmoid(z[k])) * from_h[4 + k]);
        h[k] = sigmoid(z[2 + k]) * h[k] + (1 - sigmoid(z[2 + k])) * fresh;
      } else if (cell == Cell::lstm) {
        c[k] = sigmoid(z[2 + k]) * c[k] + sigmoid(z[k]) * std::tanh(z[4 + k]);
        h[k] = sigmoid(z[6 + k]) * std::tanh(c[k]);
      } else {
        h[k] = cell == Cell::tanh ? std::tanh(z[k]) : std::max(z[k], 0.0);
      }
    }
  }
  return h;
}

// Of one row of [steps, C]: x Wᵀ + b.
Doubles projected(const Doubles& x, const Doubles& weight, const Doubles& bias) {
  const std::size_t inputs = weight.size() / bias.size();
  Doubles y;
  for (std::size_t start = 0; start < x.size(); start += inputs) {
    for (std::size_t i = 0; i < bias.size(); ++i)
      y.push_back(std::inner_product(&weight[i * inputs], &weight[i * inputs] + inputs, &x[start],
                                     bias[i]));
  }
  return y;
}

// Self-attention within one row of [steps, 6], with 2 heads of 3 features.
Doubles attended(const Doubles& x, Weights w, bool causal) {
  const int steps = static_cast<int>(x.size() / 6);
  const Doubles qkv = projected(x, w["in_proj_weight"], w["in_proj_bias"]);
  Doubles mixed;
  for (int t = 0; t < steps; ++t) {
    for (int c = 0; c < 6; ++c) {
      const double* query = &qkv[18 * t + c / 3 * 3];
      double total = 0;
      double sum = 0;
      for (int s = 0; s < (causal ? t + 1 : steps); ++s) {
        const double score =
            std::inner_product(query, query + 3, &qkv[18 * s + 6 + c / 3 * 3], 0.0);
        const double weight = std::exp(score / std::sqrt(3.0));
        total += weight;
        sum += weight * qkv[18 * s + 12 + c];
      }
      mixed.push_back(sum / total);
    }
  }
  return projected(mixed, w["out_proj.weight"], w["out_proj.bias"]);
}

}  // namespace

TEST_CASE("conv2d passes on its options, and adds a bias to each channel") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 2, 3, 3});
  const Expr y =
      conv2d(net, x, 2, {2, 1}, {.stride = 2, .padding = {1, 0}, .dilation = 2, .groups = 2});
  CHECK(!conv2d(net["bare"], x, 1, 1, {}, false).dims().empty());
  CHECK(net["bare"].parameters().size() == 1);
  Weights w = randomize(team, net);
  const Array xs = random_array({3, 2, 3, 3}, 1);
  const Doubles in = doubles(xs);
  Doubles want;
  Doubles means;
  Doubles maxima;
  for (int plane = 0; plane < 6; ++plane) {
    const int c = plane % 2;
    for (int i = 0; i < 4; ++i) {  // Only the middle row is met, by one tap and then the other.
      want.push_back(w["bias"][c] +
                     w["weight"][2 * c + 1 - i / 2] * in[9 * plane + 3 + 2 * (i % 2)]);
    }
    means.push_back(std::accumulate(want.end() - 4, want.end(), 0.0) / 4);
    maxima.push_back(*std::max_element(want.end() - 4, want.end()));
  }
  const auto got = team.function(
      {.inputs = {x}, .outputs = {y, nn::global_avg_pool2d(y), nn::global_max_pool2d(y)}})({xs});
  check_near(got[0], want);
  check_near(got[1], means);
  check_near(got[2], maxima);
  check_gradients(team, net, x, xs, sum(sin(y)));
}

TEST_CASE("batch_norm uses the whole batch in training, and its running statistics in evaluation") {
  for (const int workers : {1, 3}) {
    Team team = tutti::fork({.workers = workers});
    const nn::Module net;
    const Expr x = input<double>("x", {rows, 2, 3, 1});
    const Expr y = batch_norm(net, x, 0.01);
    const Function step = team.function({.inputs = {x},
                                         .outputs = {y, batch_norm(net.evaluation(), x, 0.01)},
                                         .updates = net.updates()});
    CHECK(net.parameters().size() == 2);
    CHECK(net.variables().size() == 4);
    Weights w = randomize(team, net);
    const Array xs = random_array({2, 2, 3, 1}, 1);  // One of three workers has no rows.
    const Doubles in = doubles(xs);
    Doubles trained;
    Doubles tested;
    for (int i = 0; i < 12; ++i) {
      const int c = i / 3 % 2;
      const auto normalized = [&](double mean, double variance) {
        return w["weight"][c] * (in[i] - mean) / std::sqrt(variance + 0.01) + w["bias"][c];
      };
      trained.push_back(std::apply(normalized, moments(in, c, 0, 2)));
      tested.push_back(normalized(w["running_mean"][c], w["running_var"][c]));
    }
    const auto got = step({xs});
    check_near(got[0], trained, 1e-12);
    check_near(got[1], tested, 1e-12);
    check_gradients(team, net, x, xs, sum(sin(y)));
    check_gradients(team, net, x, xs, sum(square(grad(sum(sin(y)), x))));
  }
}

TEST_CASE("running statistics follow the batch, each micro-batch, or each worker") {
  using enum nn::Sync;
  for (const nn::Sync sync : {global, average, local}) {
    Team team = tutti::fork({.workers = 2});
    const nn::Module net;
    const Expr x = input<double>("x", {rows, 2, 3, 1});
    batch_norm(net, x);
    const Array xs = random_array({3, 2, 3, 1}, 1);
    team.function({.inputs = {x}, .updates = net.updates(sync)})({xs});
    for (int rank = 0; rank < 2; ++rank) {
      Doubles means(2, 0);
      Doubles variances(2, 0.9);
      const auto add = [&](int begin, int end, double share) {
        for (int c = 0; c < 2; ++c) {
          const auto [mean, variance] = moments(doubles(xs), c, begin, end);
          const double n = 3 * (end - begin);
          means[c] += 0.1 * share * mean;
          variances[c] += 0.1 * share * variance * n / (n - 1);
        }
      };
      if (sync == global) add(0, 3, 1);
      if (sync == average) add(0, 2, 2.0 / 3);
      if (sync == average) add(2, 3, 1.0 / 3);
      if (sync == local) add(2 * rank, 2 + rank, 1);
      check_near(team.get(net.variables()[2], rank), means, 1e-12);
      check_near(team.get(net.variables()[3], rank), variances, 1e-12);
    }
  }
}

TEST_CASE("batch_norm of one value or none leaves every variable finite") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 1});
  const Expr loss = sum(batch_norm(net, x));
  auto updates = nn::sgd().minimize(loss, net.parameters(), 1, nn::Sync::local);
  std::ranges::copy(net.updates(nn::Sync::local), std::back_inserter(updates));
  team.function({.inputs = {x}, .updates = updates})({array<double>({1, 1}, {5})});
  const std::vector<Doubles> want{{1, 1}, {-1, 0}, {0.5, 0}, {1, 1}};
  for (int i = 0; i < 4; ++i) check_near(team.gather(net.variables()[i]), want[i]);
}

TEST_CASE("layer_norm works on the last axis") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 2, 3});
  const Expr y = layer_norm(net, x, 0.01);
  Weights w = randomize(team, net);
  const Array xs = random_array({3, 2, 3}, 1);
  const Doubles in = doubles(xs);
  Doubles want;
  for (int i = 0; i < 18; ++i) {
    const auto [mean, variance] = moments(in, i / 3 % 2, i / 6, i / 6 + 1);
    want.push_back(w["weight"][i % 3] * (in[i] - mean) / std::sqrt(variance + 0.01) +
                   w["bias"][i % 3]);
  }
  check_near(team.function({.inputs = {x}, .outputs = {y}})({xs})[0], want, 1e-12);
  check_gradients(team, net, x, xs, sum(sin(y)));
}

TEST_CASE("dropout acts in training alone") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<float>("x", {rows});
  const auto got = team.function(
      {.inputs = {x},
       .outputs = {sum(equal(dropout(net["a"], x, 0.75), 4)),
                   sum(equal(dropout(net.evaluation()["a"], x, 0.75), 1))}})({ones<float>({4000})});
  check_near(got[0], {1000}, 0.1);
  check_near(got[1], {4000}, 0);
}

TEST_CASE("embedding looks up rows, and adds up the gradients of repeats") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  const Expr x = input<int>("x", {rows});
  const Expr y = embedding(net, x, 3, 2);
  net.set_weights(team, {{"weight", array<float>({3, 2}, {1, 2, 3, 4, 5, 6})}});
  const Function f =
      team.function({.inputs = {x}, .outputs = {y, grad(sum(y), net.parameters()[0])}});
  const auto got = f({array<int>({3}, {2, 0, 2})});
  check_near(got[0], {5, 6, 1, 2, 5, 6});
  check_near(got[1], {1, 1, 0, 0, 2, 2});
  check_error([&] { f({array<int>({1}, {3})}); }, {"index 3"});
}

TEST_CASE("recurrent layers take any padded length, and give the state after each row's end") {
  for (const Cell cell : {Cell::tanh, Cell::relu, Cell::lstm, Cell::gru}) {
    Team team = tutti::fork({.workers = 2});
    const nn::Module net;
    const Expr x = input<double>("x", {rows, Dim("steps"), 2});
    const Expr lengths = input<int>("lengths", {rows});
    const Expr by_step = transpose(x, {1, 0, 2});
    const Expr states = cell == Cell::lstm  ? lstm(net, by_step, 2)
                        : cell == Cell::gru ? gru(net, by_step, 2)
                                            : rnn(net, by_step, 2, cell);
    const Function f = team.function(
        {.inputs = {x, lengths},
         .outputs = {by_step, nn::last_state(states), nn::last_state(states, lengths)}});
    const Weights w = randomize(team, net);
    for (const int steps : {2, 5}) {
      const std::vector<int> ends{steps, 0, steps - 1};
      const auto got = f({random_array({3, steps, 2}, 1), array({3}, ends)});
      Doubles last;
      Doubles real;
      for (int row = 0; row < 3; ++row) {
        const Doubles in = doubles(got[0]);
        std::ranges::copy(state_after(in, w, cell, row, steps), std::back_inserter(last));
        std::ranges::copy(state_after(in, w, cell, row, ends[row]), std::back_inserter(real));
      }
      check_near(got[1], last, 1e-12);
      check_near(got[2], real, 1e-12);
    }
    for (const int wrong : {-1, 3}) {
      check_error([&] { f({random_array({1, 2, 2}, 1), array<int>({1}, {wrong})}); },
                  {"layers.cpp"});
    }
    check_gradients(team, net, x, random_array({3, 4, 2}, 1),
                    sum(nn::last_state(states, arange(rows) + 1)));
  }
}

TEST_CASE("self_attention takes any length, and if causal sees no later step") {
  for (const bool causal : {false, true}) {
    Team team = tutti::fork({.workers = 2});
    const nn::Module net;
    const Expr x = input<double>("x", {rows, Dim("steps"), 6});
    const Expr y = self_attention(net.evaluation(), x, 2, {.causal = causal, .dropout = 0.5});
    const Function f = team.function({.inputs = {x}, .outputs = {y}});
    const Weights w = randomize(team, net);
    CHECK(w.size() == 4);
    for (const int steps : {0, 1, 5}) {
      const Array xs = random_array({3, steps, 6}, 1);
      Doubles want;
      for (int row = 0; row < 3; ++row) {
        std::ranges::copy(attended(doubles(xs.slice(row, row + 1)), w, causal),
                          std::back_inserter(want));
      }
      check_near(f({xs})[0], want, 1e-12);
    }
    check_gradients(team, net, x, random_array({3, 4, 6}, 1), sum(sin(y)));
  }
}

TEST_CASE("in training, self_attention drops weights of attention") {
  Team team = tutti::fork({.workers = 2});
  const nn::Module net;
  // A row's one weight becomes 0 or 4, and the biases start at 0.
  const Expr x = input<float>("x", {rows, 1, 2});
  const Expr y = self_attention(net, x, 1, {.dropout = 0.75});
  const Expr whole = self_attention(net, x, 1);
  const auto got =
      team.function({.inputs = {x}, .outputs = {sum(equal(y, 0)), sum(abs(y - 4 * whole) < 1e-5)}})(
          {ones<float>({4000, 1, 2})});
  check_near(got[0], {6000}, 0.05);
  CHECK(got[0].item<int>() + got[1].item<int>() == 8000);
}

TEST_CASE("a layer refuses what it cannot take, and cites the caller's line") {
  const nn::Module net;
  const Expr flat = input<float>("flat", {rows, 2});
  const Expr images = input<float>("images", {rows, 3, 4, 4});
  const Expr rows_first = input<float>("rows_first", {rows, 5, 2});
  const Expr states = transpose(rows_first, {1, 0, 2});
  check_error([&] { conv2d(net["a"], flat, 2, 3); }, {here(), "[N, C, H, W]"});
  check_error([&] { conv2d(net["a"], images, 2, 0); }, {here(), "window"});
  check_error([&] { conv2d(net["a"], images, 2, 3, {.groups = 2}); }, {here(), "groups"});
  check_error([&] { conv2d(net["a"], images, 2, 5); }, {here(), "conv2d"});
  check_error([&] { nn::global_max_pool2d(flat); }, {here(), "[N, C, H, W]"});
  check_error([&] { batch_norm(net["b"], sum(flat, 1)); }, {here(), "axis 1"});
  check_error([&] { batch_norm(net["b"], flat, -1); }, {here(), "epsilon"});
  check_error([&] { batch_norm(net["b"], flat, 0.1, 2); }, {here(), "momentum"});
  check_error([&] { layer_norm(net["c"], flat > 0); }, {here(), "cast it"});
  check_error([&] { dropout(net.evaluation(), flat, 2); }, {here(), "probability"});
  check_error([&] { embedding(net["d"], flat, 2, 2); }, {here(), "integers"});
  check_error([&] { lstm(net["e"], rows_first, 2); }, {here(), "transpose"});
  check_error([&] { rnn(net["e"], states, 0); }, {here(), "at least 1"});
  check_error([&] { nn::last_state(states, arange(5)); }, {here(), "each row"});
  check_error([&] { self_attention(net["f"], flat, 1); }, {here(), "[N, steps, C]"});
  check_error([&] { self_attention(net["f"], states, 1); }, {here(), "transpose"});
  check_error([&] { self_attention(net["f"], rows_first, 0); }, {here(), "at least 1"});
  check_error([&] { self_attention(net["f"], rows_first, 3); }, {here(), "3 heads"});
  check_error([&] { self_attention(net["f"], rows_first, 1, {.dropout = 2}); }, {here(), "prob"});

  const Shared count = net.statistic("count", {}, nn::constant_init(0));
  const Shared other = nn::Module().statistic("count", {}, nn::constant_init(0));
  check_error([&] { net.track(count, flat); }, {here(), "next value"});
  check_error([&] { net.track(other, other); }, {here(), "not a statistic of this"});
  check_error([&] { net.parameter("count", {}, {}); }, {here(), "is a statistic"});
}
