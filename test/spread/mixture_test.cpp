// The mixture layer, against a dense formula in which every expert sees every row.
#include "test/spread/training.hpp"

namespace tutti::test {
namespace {

Expr small_expert(const nn::Module& net, const Expr& x) {
  return linear(net["fc2"], tanh(linear(net["fc1"], x, 5)), 3);
}

Losses sparse_model(nn::MixtureOptions options, const nn::Expert& expert = small_expert) {
  return [=](const nn::Module& net, const Expr& x) {
    const nn::Mixture made = mixture(net["moe"], tanh(linear(net["trunk"], x, 4)), expert, options);
    return mean(square(made.output - 1)) + 0.1 * made.balance_loss;
  };
}

Losses dense_model(std::int64_t experts, std::int64_t k) {
  return [=](const nn::Module& net, const Expr& x) {
    const Expr h = tanh(linear(net["trunk"], x, 4));
    const Expr scores = softmax(linear(net["moe"]["gate"], h, experts, false), 1);
    Expr weights = where(scores >= min(top_k(scores, k).values, 1, true), scores, 0);
    if (k > 1) weights = weights / sum(weights, 1, true);
    Expr output = full({}, 0, DType::f64);
    for (std::int64_t e = 0; e < experts; ++e)
      output = output + slice(weights, 1, e, e + 1) *
                            small_expert(net["moe"]["experts"][std::to_string(e)], h);
    const Expr firsts = mean(one_hot(argmax(scores, 1), experts, DType::f64), 0);
    return mean(square(output - 1)) + 0.1 * sum(mean(scores, 0) * firsts) * experts;
  };
}

}  // namespace

TEST_CASE("a mixture trains as the dense formula does, on any number of workers") {
  const Shape batches{41, 2, 41};  // Two rows leave some workers and some experts without any.
  for (const auto& [experts, k, workers, slices] :
       {std::array{4, 1, 1, 1}, {4, 2, 3, 1}, {5, 2, 2, 3}, {2, 1, 4, 2}, {3, 3, 3, 1}}) {
    INFO(experts, " experts, k = ", k, ", ", workers, " workers, ", slices, " slices");
    Team team = team_of(workers);
    const Training training(team, sparse_model({.experts = experts, .top_k = k, .noise = 0}));
    CHECK(
        near(training.run(batches, slices), on_reference(dense_model(experts, k), batches), 1e-10));
  }
}

TEST_CASE("noise, dropout, batch norm and dropped rows do not depend on the workers") {
  const auto expert = [](const nn::Module& net, const Expr& x) {
    return linear(net["fc2"],
                  dropout(net, batch_norm(net["bn"], linear(net["fc1"], x, 5, false)), 0.3), 3);
  };
  const auto noisy = [](const nn::Module& net, const Expr& x) {
    return dropout(net, small_expert(net, x), 0.3);
  };
  const nn::MixtureOptions options{.experts = 3, .top_k = 2, .capacity_factor = 0.9};
  Team team = team_of(2);
  CHECK(near(Training(team, sparse_model(options, expert)).run({29, 29}),
             on_reference(sparse_model(options, expert), {29, 29}), 1e-9));
  team = team_of(3);
  CHECK(near(Training(team, sparse_model(options, noisy)).run({29, 29}, 2),
             on_reference(sparse_model(options, noisy), {29, 29}), 1e-10));
}

TEST_CASE(
    "averaged micro-batches give the whole batch's gradient, for a loss that is a mean over rows") {
  const Losses model = [](const nn::Module& net, const Expr& x) {
    return square(
        mixture(net["moe"], linear(net["trunk"], x, 4), small_expert, {.experts = 3}).output);
  };
  Team team = team_of(3);
  CHECK(near(Training(team, model, nn::Sync::average).run({11, 2}, 2), on_reference(model, {11, 2}),
             1e-10));
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 6});
  const Expr loss = mean(model(net, x));
  CHECK_REFUSED(
      team.function({.inputs = {x},
                     .updates = nn::sgd().minimize(loss, net.parameters(), 0.1, nn::Sync::local)}),
      "no worker has a gradient of its own");
}

TEST_CASE("a capacity takes first choices before second ones, in batch order") {
  Team team = team_of(2);
  const nn::Module net;
  const Expr x = input<double>("x", {rows, 2, 3});  // Two tokens a row, which are their own scores.
  net["gate"].parameter("weight", {3, 3}, [](const Shape&, std::uint64_t) {
    return array<double>({3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  });
  const auto one = [](const nn::Module&, const Expr& tokens) { return ones_like(sum(tokens, 1)); };
  const nn::Mixture made =
      mixture(net.evaluation(), x, one, {.experts = 3, .top_k = 2, .capacity_factor = 0.75});
  const double big = std::log(3.0);  // The weights are then 3/4 and 1/4.
  const Array xs = array<double>({2, 2, 3}, {0, big, -9, big, 0, -9, big, -9, 0, big, 0, -9});
  // Each takes 2. Expert 0 is the first choice of three, and expert 1 the second choice of two.
  const auto got = team.function({.inputs = {x}, .outputs = {made.output, made.load}})({xs});
  CHECK(got[0].shape() == Shape{2, 2});
  check_near(got[0], {0.75, 1, 1, 0}, 1e-12);
  check_near(got[1], {2, 2, 1});
}

TEST_CASE("an expert and its state lie on one worker, and k may differ between functions") {
  Team team = team_of(2);
  const Training training(team, sparse_model({.experts = 4}));
  training.run({9});
  for (const Shared& variable : training.variables()) {
    INFO(variable.name());
    const bool of_expert = variable.name().starts_with("moe.experts.");
    const int owner = of_expert ? (variable.name()[12] - '0') / 2 : 0;
    CHECK(holders_of(team, variable) == (of_expert ? std::vector{owner} : std::vector{0, 1}));
  }
  const Expr x = input<double>("x", {rows, 6});
  const Array xs = random_array({9, 6}, 3);
  for (const int k : {2, 4}) {
    const auto loss_of = [&](const Losses& model) {
      return team.function({.inputs = {x}, .outputs = {model(training.net.evaluation(), x)}})(
          {xs})[0];
    };
    check_near(loss_of(sparse_model({.experts = 4, .top_k = k})),
               doubles(loss_of(dense_model(4, k))), 1e-12);
  }
}

TEST_CASE("a mixture refuses bad settings") {
  const Expr x = input<float>("x", {rows, 4});
  const auto with = [&](nn::MixtureOptions options) {
    mixture(nn::Module(), x, small_expert, options);
  };
  CHECK_REFUSED(with({.experts = 0}), "experts must be at least 1");
  CHECK_REFUSED(with({.experts = 70000}), "at most 65536 experts");
  CHECK_REFUSED(with({.top_k = 0}), "top_k must be at least 1");
  CHECK_REFUSED(with({.noise = NAN}), "noise");
  CHECK_REFUSED(with({.capacity_factor = 0}), "capacity factor");
  CHECK_REFUSED(mixture(nn::Module(), x, {}), "builds an expert");
}

}  // namespace tutti::test
