// Layers and optimizers against PyTorch's results in float64. golden.py has the same cases.
#include <fstream>
#include <iterator>
#include <numeric>

#include "test/support/checks.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {
namespace {

Array wave(int phase, const Shape& shape) {
  Array values = zeros<double>(shape);
  for (int i = 0; double& value : values.values<double>()) value = std::sin(0.7 * i++ + phase) / 2;
  return values;
}

Expr digest(const Expr& value) {
  Dim count = 1;
  for (const Dim dim : value.dims()) count = count * dim;
  return sum(reshape(value, {count}) * sin(0.7 * arange(count, DType::f64) + 1) / 2);
}

Expr joined(const std::vector<Expr>& values) {
  std::vector<Expr> flat;
  flat.reserve(values.size());
  for (const Expr& value : values) flat.push_back(flatten(value));
  return concatenate(flat);
}

// Gives each variable a wave, and returns their names and shapes.
std::string fill(Team& team, const nn::Module& net) {
  std::map<std::string, Array> weights = net.weights(team);
  std::string listed;
  for (auto& [name, value] : weights) {
    value = wave(std::accumulate(name.begin(), name.end(), 0), value.shape());
    listed += (listed.empty() ? "" : ",") + name;
    for (char mark = ':'; const std::int64_t length : value.shape())
      listed += std::exchange(mark, 'x') + std::to_string(length);
  }
  net.set_weights(team, weights);
  return listed;
}

void check_golden(const std::string& name, const std::string& variables,
                  const std::vector<Array>& got) {
  std::ifstream file(TUTTI_GOLDEN);
  std::string line;
  while (std::getline(file, line) && !line.starts_with(name + ' ')) continue;
  std::istringstream words(line);
  std::string listed;
  words >> listed >> listed;
  CHECK(variables == listed);
  Doubles numbers;
  for (const Array& number : got) numbers.push_back(number.item<double>());
  check_near(array<double>({-1}, numbers), {std::istream_iterator<double>(words), {}}, 1e-10);
}

struct Layers {
  // `rows_at` is the axis of the input that the workers share.
  void check(const std::string& name, const Shape& shape,
             const std::function<Expr(const nn::Module&, const Expr&)>& layer, int rows_at = 0) {
    CAPTURE(name);
    const Expr x = take(constant(wave(0, shape)), picked, rows_at);
    const nn::Module net;
    const Expr total = digest(layer(net, x));
    std::vector<Shared> parameters = net.parameters();
    std::ranges::sort(parameters, {}, &Shared::name);
    FunctionSpec spec{.inputs = {picked}, .outputs = {total, digest(grad(total, x))}};
    for (const Expr& slope : grad(total, parameters)) spec.outputs.emplace_back(digest(slope));
    const std::string listed = fill(team, net);
    check_golden(name, listed, team.function(spec)({array<int>({3}, {0, 1, 2})}));
  }

  Team team = tutti::fork({.workers = 2});
  Expr picked = input<int>("picked", {rows});
};

}  // namespace

TEST_CASE_FIXTURE(Layers, "convolutions and norms are PyTorch's") {
  using Net = const nn::Module&;
  check("conv1d", {3, 4, 7},
        [](Net net, const Expr& x) { return conv1d(net, x, 6, 3, {2, 1, 1, 2}); });
  check("conv3d", {3, 2, 2, 3, 4},
        [](Net net, const Expr& x) { return conv3d(net, x, 3, {1, 2, 3}, {.padding = 1}); });
  check("conv_transpose1d", {3, 4, 5},
        [](Net net, const Expr& x) { return conv_transpose1d(net, x, 6, 3, {2, 1, 1, 2}, 1); });
  check("conv_transpose2d", {3, 2, 3, 2}, [](Net net, const Expr& x) {
    return conv_transpose2d(net, x, 3, {2, 3}, {.stride = 2}, {1, 0});
  });
  check("conv_transpose3d", {3, 2, 2, 1, 2},
        [](Net net, const Expr& x) { return conv_transpose3d(net, x, 1, 2, {}, 0, false); });
  check("rms_norm", {3, 2, 5}, [](Net net, const Expr& x) { return rms_norm(net, x); });
  check("group_norm", {3, 4, 3}, [](Net net, const Expr& x) { return group_norm(net, x, 2); });
}

TEST_CASE_FIXTURE(Layers, "stacked and two-way recurrences are PyTorch's") {
  using Net = const nn::Module&;
  const auto all_of = [](const Recurrent& result, bool has_c) {
    return has_c ? joined({result.states, result.h, result.c}) : joined({result.states, result.h});
  };
  const nn::RecurrentOptions both_ways{.num_layers = 2, .bidirectional = true};
  check(
      "rnn", {4, 3, 2},
      [&](Net net, const Expr& x) { return all_of(rnn(net, x, 5, Cell::tanh, both_ways), false); },
      1);
  check(
      "gru", {4, 3, 2},
      [&](Net net, const Expr& x) { return all_of(gru(net, x, 5, both_ways), false); }, 1);
  check(
      "lstm", {4, 3, 2},
      [&](Net net, const Expr& x) { return all_of(lstm(net, x, 5, {.num_layers = 3}), true); }, 1);
  nn::RecurrentOptions padded = both_ways;
  padded.lengths = take(constant(array<int>({3}, {4, 1, 3})), arange(rows));
  padded.h = take(constant(wave(2, {4, 3, 5})), arange(rows), 1);
  padded.c = take(constant(wave(3, {4, 3, 5})), arange(rows), 1);
  check(
      "lstm_lengths", {4, 3, 2},
      [&](Net net, const Expr& x) { return all_of(lstm(net, x, 5, padded), true); }, 1);
}

TEST_CASE_FIXTURE(Layers, "attention with padding, memory or rotary positions is PyTorch's") {
  using Net = const nn::Module&;
  const auto first_feature = [](const Expr& x) { return squeeze(slice(x, 2, 0, 1), 2); };
  check("padded", {3, 4, 8}, [&](Net net, const Expr& x) {
    return self_attention(net, x, 2, {.key_padding_mask = first_feature(x) > 0.3});
  });
  check("rotary", {3, 4, 8}, [](Net net, const Expr& x) {
    return self_attention(net, x, 2, {.causal = true, .rotary_base = 100});
  });
  for (const int width : {8, 5}) {
    check("cross" + std::to_string(width), {3, 4, 8}, [&](Net net, const Expr& x) {
      const Expr memory = slice(slice(x, 1, 0, 3), 2, 0, width) * 2;
      return cross_attention(net, x, memory, 4, {.key_padding_mask = first_feature(memory) > 0.8});
    });
  }
}

TEST_CASE("groups, weight decay, the clipped norm and averages of the weights are PyTorch's") {
  Team team = tutti::fork({.workers = 2});
  for (const auto& [name, optimizer] :
       {std::pair("adamw", nn::adamw()), {"adamax", nn::adamax()}, {"momentum", nn::momentum()}}) {
    CAPTURE(name);
    const nn::Module net;
    const Expr x = input<double>("x", {rows, 3});
    const Expr loss = mean(square(linear(net, x, 2) - 1));
    const auto is_matrix = [](const Shared& each) { return each.dims().size() > 1; };
    const std::vector<nn::ParameterGroup> groups{{net.parameters(is_matrix), 0.1, 0.3},
                                                 {net.parameters(std::not_fn(is_matrix)), 0.05}};
    const auto slopes = nn::gradients(loss, parameters_of(groups));
    const nn::WeightAverage plain(net), moving(net, 0.8);
    const Function step = team.function({.inputs = {x},
                                         .outputs = {nn::global_norm(slopes)},
                                         .updates = moving.after(plain.after(optimizer.apply(
                                             groups, nn::clip_by_global_norm(slopes, 1))))});
    fill(team, net);
    std::vector<Array> numbers;
    numbers.reserve(10);
    for (int turn = 0; turn < 4; ++turn) numbers.push_back(step({wave(turn, {5, 3})})[0]);
    for (const nn::Module& model : {net, plain.module(), moving.module()}) {
      for (const Shared& each : model.parameters())
        numbers.push_back(team.function({.outputs = {digest(each)}})()[0]);
    }
    check_golden(name, "-", numbers);
  }
}

}  // namespace tutti::test
