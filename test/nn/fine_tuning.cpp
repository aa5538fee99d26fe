// What fine-tuning needs of a module: freezing, loading part of a file, and checkpoints of several.
#include "test/support/checks.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {
namespace {

using Names = std::vector<std::string>;

Names names_of(const std::vector<Shared>& variables) {
  Names names;
  std::ranges::transform(variables, std::back_inserter(names), &Shared::name);
  return names;
}

struct TwoLayers {
  Team team = tutti::fork({.workers = 2});
  nn::Module net;
  Expr x = input<float>("x", {rows, 2});
  Expr loss = mean(linear(net["head"], linear(net["body"]["fc"], x, 2), 3));
};

}  // namespace

TEST_CASE_FIXTURE(TwoLayers, "a frozen branch gets no step, state or decay") {
  net["body"].freeze();
  linear(net["body"]["later"], x, 1, false);
  linear(net["bodyguard"], x, 1, false);
  CHECK(names_of(net.parameters()) == Names{"head.weight", "head.bias", "bodyguard.weight"});
  const nn::Optimizer optimizer = nn::adamw({.weight_decay = 0.5});
  const auto before = net.weights(team);
  team.function({.inputs = {x}, .updates = optimizer.minimize(loss, net.parameters(), 0.1)})(
      {ones<float>({3, 2})});
  for (const auto& [name, value] : net.weights(team))
    CHECK(same(value, before.at(name)) != name.starts_with("head"));
  CHECK(std::ranges::none_of(names_of(optimizer.state()),
                             [](auto& name) { return name.starts_with("body."); }));

  net.freeze();
  CHECK_REFUSED(optimizer.minimize(loss, net.parameters(), 0.1), "frozen");
  net["body"]["fc"].freeze(false);
  CHECK(names_of(net.parameters()) == Names{"body.fc.weight", "body.fc.bias"});
  net["body"]["fc"]["weight"].freeze();
  CHECK(names_of(net.parameters()) == Names{"body.fc.bias"});
  net["bodyy"].freeze();
  CHECK_REFUSED(net.parameters(), "bodyy, which the module lacks");
}

TEST_CASE_FIXTURE(TwoLayers,
                  "part of a file is loaded, renamed and transposed, and the rest reported") {
  const std::map<std::string, Array> file{
      {"model.body.dense.weight", array<double>({2, 2}, {1, 2, 3, 4})},
      {"model.body.dense.bias", ones<float>({2})},
      {"model.head.weight", ones<float>({1000, 2})},
      {"model.mask[0]", ones<bool>({1})}};
  const auto before = net.weights(team);
  nn::LoadOptions options{.rename = {{"model.", ""}, {"dense", "fc"}},
                          .transpose = {"*.fc.weight"}};
  CHECK_REFUSED(net.load(team, file, options), "head.weight as f32[1000, 2]");
  options.skip = {"head"};
  CHECK_REFUSED(net.load(team, file, options), "mask[0], which the model lacks");
  CHECK_REFUSED(net.load(team, file, {.strict = false}),
                "like body.fc.weight, and theirs like model.");
  CHECK_REFUSED(net.load(team, file, {.transpose = {"*.dense.*"}}), "no matrix");
  CHECK_REFUSED(net.load(team, file, {.transpose = {"fc.weight"}}), "no entry matches");
  CHECK_REFUSED(net.load(team, file, {.rename = {{"bias", "weight"}}}), "two entries");
  for (const auto& [name, value] : net.weights(team)) CHECK(same(value, before.at(name)));

  options.skip.emplace_back("mask[0]");
  std::ostringstream report;
  report << net.load(team, file, options);
  CHECK(report.str() ==
        "variables not loaded: head.weight, head.bias\nentries not used: head.weight, mask[0]");
  CHECK(doubles(net.weights(team).at("body.fc.weight")) == Doubles{1, 3, 2, 4});
  CHECK(same(net.weights(team).at("head.bias"), before.at("head.bias")));
  options.skip = {"head.weight", "haed.bias"};
  options.strict = false;
  CHECK_REFUSED(net.load(team, file, options), "pattern haed.bias");
  options.skip.pop_back();
  CHECK(net.load(team, file, options).unused == Names{"head.weight", "mask[0]"});
}

TEST_CASE("variables with like names keep their own values in a checkpoint, in any order") {
  Team team = tutti::fork({.workers = 2});
  const auto made = [](double value) {
    return std::vector{shared("w", scalar(value)), shared("v", scalar(value + 1)),
                       shared("w", scalar(value + 2))};
  };
  const std::vector<Shared> saved = made(1), restored = made(7);
  const nn::Checkpoint checkpoint = nn::capture(team, {saved[2], saved[0], saved[1], saved[0]});
  CHECK(checkpoint.variables.at("w#2")[0].item<double>() == 3);
  nn::restore(team, restored, checkpoint);
  for (int i = 0; i < 3; ++i) CHECK(team.get(restored[i]).item<double>() == i + 1);
  CHECK_REFUSED(nn::restore(team, {restored[0], restored[1]}, checkpoint), "w#2");
  CHECK_REFUSED(nn::capture(team, {saved[0], saved[2], shared("w#2", scalar(0))}), "rename");
}

TEST_CASE("an optimizer of the user's own takes its steps, and its slips are named") {
  Team team = tutti::fork({.workers = 2});
  const Shared w = shared("w", array<float>({2}, {3, -2}));
  const nn::Optimizer own([](const nn::OptimizerStep& step) {
    const Expr total =
        step.advance("total", [&](const Expr& old) { return old + sign(step.gradient); });
    return total * cast(step.count() * step.count(), DType::f32);
  });
  const Function f = team.function({.updates = own.minimize(sum(square(w)), {w}, 0.125)});
  f();
  f();
  CHECK(doubles(team.get(w)) == Doubles{3 - 0.125 * (1 + 2 * 4), -2 + 0.125 * (1 + 2 * 4)});
  CHECK(names_of(own.state()) == Names{"w.total", "w.steps"});

  const auto with = [&](const nn::OptimizerRule& rule) {
    nn::Optimizer(rule).minimize(sum(w), {w}, 1);
  };
  CHECK_REFUSED(with([](const auto& step) { return sum(step.gradient); }), "direction of f32[]");
  CHECK_REFUSED(with([](const auto& /*step*/) { return Expr(); }), "no direction");
  CHECK_REFUSED(with([](const auto& step) {
                  return step.advance("a", std::identity()) + step.advance("a", std::identity());
                }),
                "each state once");
  CHECK_REFUSED(own.minimize(sum(w), {{{w}, 0.1}, {{w}, 0.2}}), "listed twice");
  CHECK_REFUSED(own.minimize(sum(w), {{{w}, 0.1, -1}}), "at least 0");
}

}  // namespace tutti::test
