// `tutti predict`, and data sets in npy files.
#include "test/apps/runs.hpp"

namespace tutti::test {

TEST_CASE_FIXTURE(Runs, "predict gives a saved model's classes and probabilities, for rows alone") {
  const Array weight = random_array({5, 16}, 1, DType::f32),
              bias = random_array({5}, 2, DType::f32);
  save_npz(folder / "w.npz",
           {{"module.fc1._orig_mod.weight", weight}, {"module.fc1._orig_mod.bias", bias}});
  const Doubles pixels = doubles(x), w = doubles(weight);
  Doubles classes, chances;
  for (int row = 0; row < 40; ++row) {
    Doubles scores = doubles(bias);
    for (int i = 0; i < 5 * 16; ++i) scores[i / 16] += w[i] * pixels[row * 16 + i % 16] / 255;
    classes.push_back(static_cast<double>(std::ranges::max_element(scores) - scores.begin()));
    double total = 0;
    for (const double score : scores) total += std::exp(score);
    for (const double score : scores) chances.push_back(std::exp(score) / total);
  }
  save_npy(folder / "rows.npy", x);
  save_npz(folder / "rows.npz", {{"x_test", x}, {"y_test", scalar(-1)}});
  const std::string predict = "predict --model logreg --workers 2 --batch-size 7 --predict p.npy ";
  for (const char* data : {"rows.npy", "rows.npz", "data.npz"}) {
    REQUIRE(run(predict + "--init w.npz --dataset " + data).status == 0);
    CHECK(doubles(load_npy(folder / "p.npy")) == classes);
  }
  REQUIRE(run(predict + "--init w.npz --dataset rows.npy --probabilities").status == 0);
  check_near(load_npy(folder / "p.npy"), chances);

  const auto refused = [&](const std::string& arguments, const char* words) {
    const Outcome outcome = run(arguments);
    CHECK_MESSAGE((outcome.status != 0 && outcome.err.find(words) != std::string::npos),
                  outcome.err);
  };
  refused(predict + "--dataset rows.npy", "--init");
  refused("predict --model moe --init w.npz --dataset rows.npy --predict p.npy", "--top-k");
  refused(predict + "--init w.npz --dataset p.npy", "would overwrite");
  refused("train --model logreg --dataset data.npz --steps 0 --predict p.npy", "random weights");
  refused("train --model logreg --dataset rows.npy", "--labels");

  // The weights have five classes, and the labels fewer, or more.
  const std::string validate =
      "train --model logreg --init w.npz --steps 0 --validate --dataset rows.npy --labels y.npy";
  save_npy(folder / "y.npy", zeros<int>({40}));
  CHECK(run(validate).status == 0);
  save_npy(folder / "y.npy", array<int>({40}, std::vector(40, 5)));
  refused(validate, "has 5 classes, but the labels have 6");
}

TEST_CASE_FIXTURE(Runs, "predict takes the number of experts from the weights") {
  save_npz(folder / "large.npz", {{"x", pattern({40, 1, 8, 8}, 3)}, {"y", y}});
  const std::string flags =
      " --model moe --dataset large.npz --top-k 2 --workers 2 --probabilities ";
  REQUIRE(run("train" + flags + "--experts 3 --batch-size 8 --steps 2 --save w.npz --predict a.npy")
              .status == 0);
  REQUIRE(run("predict" + flags + "--init w.npz --predict b.npy").status == 0);
  check_near(load_npy(folder / "b.npy"), doubles(load_npy(folder / "a.npy")));
}

TEST_CASE_FIXTURE(Runs, "npy files train as an npz archive of them does") {
  std::filesystem::create_directory(folder / "set");
  save_npy(folder / "set/X_train.npy", x);
  save_npy(folder / "set/y.npy", y);
  const auto want = train("--model mlp --steps 7").losses;
  CHECK(train("--model mlp --steps 7 --dataset set").losses == want);
  CHECK(train("--model mlp --steps 7 --dataset set/X_train.npy --labels set/y.npy").losses == want);
}

}  // namespace tutti::test
