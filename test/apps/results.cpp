// What the command computes.
#include <algorithm>
#include <cmath>

#include "test/apps/command.hpp"
#include "tutti/io.hpp"

#include <numeric>

using namespace tutti;
using namespace tutti::test;

namespace {

/* Printed by this program, on PyTorch 2.13:

import torch
from torch.nn import Linear, ReLU, Sequential, functional
def pattern(salt, *shape):
    i = torch.arange(torch.Size(shape).numel())
    return ((7 * i * i + salt * i) % 251).reshape(shape).double()
x, y = pattern(3, 40, 16) / 255, torch.arange(40) % 3
for momentum, nesterov in (0, False), (0.9, False), (0.9, True):
    net = Sequential(Linear(16, 256), ReLU(), Linear(256, 256), ReLU(), Linear(256, 3))
    for salt, p in enumerate(net.parameters()):
        p.data = (pattern(salt, *p.shape) - 125) / 1024
    sgd = torch.optim.SGD(net.parameters(), 0.1, momentum, nesterov=nesterov)
    for first in 0, 11, 22, 0, 11:
        loss = functional.cross_entropy(net(x[first:first + 11]), y[first:first + 11])
        print(f"{loss.item():.8f}"); sgd.zero_grad(); loss.backward(); sgd.step()
*/
const std::map<std::string, std::vector<double>> pytorch_losses{
    {"sgd", {1.09039667, 1.10834334, 1.11162782, 1.07670320, 1.09732103}},
    {"momentum", {1.09039667, 1.10834334, 1.11399912, 1.04984270, 1.08450432}},
    {"nesterov", {1.09039667, 1.11254238, 1.11358885, 1.04530003, 1.07756023}}};

std::map<std::string, Array> patterned_mlp() {
  const std::pair<std::string, Shape> tensors[] = {{"fc1.weight", {256, 16}},  {"fc1.bias", {256}},
                                                   {"fc2.weight", {256, 256}}, {"fc2.bias", {256}},
                                                   {"fc3.weight", {3, 256}},   {"fc3.bias", {3}}};
  std::map<std::string, Array> weights;
  for (int salt = 0; const auto& [name, shape] : tensors) {
    weights[name] = pattern(shape, salt++).astype(DType::f32);
    for (float& value : weights[name].values<float>()) value = (value - 125) / 1024;
  }
  return weights;
}

constexpr double rounding = 2e-6;

}  // namespace

TEST_CASE_FIXTURE(Command, "losses are PyTorch's, for any workers and slices") {
  save_npz(folder / "init.npz", patterned_mlp());
  save_npz(folder / "data.npz", {{"x", x.slice(0, 33)}, {"y", y.slice(0, 33)}});
  for (const auto& [optimizer, losses] : pytorch_losses) {
    // Averaged parameters give the same steps only from even shares: here, of one row each.
    for (const char* team :
         {"--workers 1", "--workers 2", "--workers 3 --slices 2",
          "--workers 3 --slices 5 --sync average", "--workers 11 --sync local"}) {
      const std::string flags = "--opt " + optimizer + ' ' + team;
      CAPTURE(flags);
      const Report report = train("--model mlp --init init.npz --no-shuffle --steps 5 " + flags);
      check_close(report.losses, losses, rounding);
    }
  }
}

TEST_CASE_FIXTURE(Command, "--precision bf16 gives PyTorch's losses to about three digits") {
  save_npz(folder / "init.npz", patterned_mlp());
  save_npz(folder / "data.npz", {{"x", x.slice(0, 33)}, {"y", y.slice(0, 33)}});
  const std::vector<double>& exact = pytorch_losses.at("sgd");
  const Report report = train(
      "--model mlp --init init.npz --no-shuffle --steps 5 --opt sgd --workers 2 --precision bf16");
  check_close(report.losses, exact, 2e-3);
  CHECK(std::abs(report.losses[0] - exact[0]) > rounding);
}

TEST_CASE_FIXTURE(Command, "--init goes on from where --save left off") {
  const std::string common = "--model mlp --no-shuffle --workers 2 ";
  const auto whole = train(common + "--num-epochs 2").losses;
  train(common + "--save half.npz");
  CHECK(train(common + "--init half.npz").losses == std::vector(whole.begin() + 4, whole.end()));
}

TEST_CASE_FIXTURE(Command, "each epoch visits every row once, in an order that the seed fixes") {
  // With a rate of 0 and one row a step, a loss identifies its row.
  train("--model logreg --steps 0 --save w.npz");
  const std::string frozen = "--model logreg --init w.npz --learning-rate 0 --batch-size 1 ";
  const auto in_order = train(frozen + "--no-shuffle").losses;
  const auto both = train(frozen + "--num-epochs 2").losses;
  REQUIRE(both.size() == 80);
  const std::vector first(both.begin(), both.begin() + 40);
  const std::vector second(both.begin() + 40, both.end());
  CHECK(std::ranges::is_permutation(first, in_order));
  CHECK(std::ranges::is_permutation(second, in_order));
  CHECK(first != in_order);
  CHECK(first != second);
  check_close(train(frozen + "--workers 3").losses, first, rounding);
  CHECK(train(frozen + "--seed 1").losses != first);
}

TEST_CASE_FIXTURE(Command, "in order, an epoch ends with the rows that are left") {
  const std::string frozen = "--model logreg --learning-rate 0 --no-shuffle --workers 3 ";
  const auto each = train(frozen + "--batch-size 1").losses;
  const auto mean_of = [&](int first, int end) {
    return std::reduce(each.begin() + first, each.begin() + end) / (end - first);
  };
  check_close(train(frozen + "--batch-size 19 --steps 4").losses,
              {mean_of(0, 19), mean_of(19, 38), mean_of(38, 40), mean_of(0, 19)}, rounding);
}

TEST_CASE_FIXTURE(Command, "each optimizer has PyTorch's default rate") {
  const std::map<std::string, std::string> rates{
      {"adam", "0.001"}, {"adagrad", "0.01"}, {"rmsprop", "0.01"}, {"adadelta", "1"}};
  for (const auto& [optimizer, rate] : rates) {
    const std::string flags = "--model logreg --opt " + optimizer;
    CHECK(train(flags).losses == train(flags + " --learning-rate " += rate).losses);
  }
}

TEST_CASE_FIXTURE(Command, "a warm-up reaches the rate, and then the cosine takes it down") {
  train("--model logreg --learning-rate 1 --cosine --rate-warmup 2 --steps 6 --log log.csv");
  std::istringstream log(contents_of(folder / "log.csv"));
  Doubles rates;
  std::string line;
  for (std::getline(log, line); std::getline(log, line);) {
    line.erase(line.rfind(','));
    rates.push_back(std::stod(line.substr(line.rfind(',') + 1)));
  }
  check_close(rates, {0.5, 1, 1, 0.853553, 0.5, 0.146447}, 1e-5);
}

TEST_CASE_FIXTURE(Command, "training rows are not scored, and rows with NaN get no class") {
  const auto refusal = [&](const std::map<std::string, Array>& arrays, const std::string& flags) {
    save_npz(folder / "own.npz", arrays);
    const Outcome outcome = run("train --model logreg --batch-size 8 --dataset own.npz " + flags);
    return doctest::String(outcome.status == 1 ? outcome.err.c_str() : "");
  };
  CHECK(refusal({{"x", x}, {"y", y}}, "--validate") == doctest::Contains("no rows held out"));
  const Array clean = random_array({40, 16}, 1, DType::f32);
  for (const float bad : {NAN, INFINITY}) {
    Array spoilt = clean.copy();
    spoilt.values<float>()[16 * 17 + 3] = bad;
    CHECK(refusal({{"x", clean}, {"y", y}, {"x_test", spoilt}}, "--predict p.npy") ==
          doctest::Contains("row 17 has no class"));
    CHECK(!std::filesystem::exists(folder / "p.npy"));
  }
}

TEST_CASE_FIXTURE(Command, "validation counts every test row once") {
  // These weights always answer 1, which is right for 5 of the last 17 rows, and 13 of all 40.
  save_npz(folder / "w.npz",
           {{"fc1.weight", zeros<float>({3, 16})}, {"fc1.bias", array<float>({3}, {0, 1, 1})}});
  const Array floats = x.astype(DType::f64);
  save_npz(folder / "test.npz", {{"x", floats},
                                 {"y", y.astype(DType::f32).reshape({40, 1})},
                                 {"x_test", floats.slice(23, 40)},
                                 {"y_test", y.slice(23, 40).astype(DType::u8)}});
  const std::string evaluate = "--model logreg --init w.npz --num-epochs 0 --validate --workers 3";
  CHECK(train(evaluate + " --dataset test.npz --slices 4").numbers.at("accuracy") == 5.0 / 17);
  CHECK(train(evaluate).numbers.at("accuracy") == 13.0 / 40);
}

TEST_CASE_FIXTURE(
    Command, "logreg learns Fashion-MNIST" *
                 doctest::skip(!std::filesystem::exists("/usr/share/datasets/fashion-mnist"))) {
  const Report report = train("--model logreg --dataset fashion-mnist --batch-size 128 --validate");
  CHECK(report.losses.size() == 468);
  CHECK(report.numbers.at("accuracy") > 0.75);
}
