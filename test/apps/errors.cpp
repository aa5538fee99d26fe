// Bad input gets one line that names the cause, and an exit status that is not zero.
#include <cmath>

#include "test/apps/command.hpp"
#include "tutti/io.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

struct Refusals : Command {
  void refused(const std::string& arguments, const char* words, int status = 1) const {
    CAPTURE(arguments);
    const Outcome outcome =
        run("train --model logreg --dataset data.npz --batch-size 2 --workers 2 " + arguments);
    CHECK(outcome.status == status);
    CHECK(outcome.out.empty());
    CHECK(outcome.err.find('\n') == outcome.err.size() - 1);
    CHECK(outcome.err.c_str() == doctest::Contains(words));
  }

  void refused_data(const std::map<std::string, Array>& arrays, const char* words) const {
    save_npz(folder / "bad.npz", arrays);
    refused("--dataset bad.npz --validate", words);
  }
};

}  // namespace

TEST_CASE_FIXTURE(Refusals, "bad flags") {
  for (const char* number : {"0", "-1", "1.5", "0x10", "99999999999"}) {
    refused(std::string("--workers ") + number, "--workers: '", 2);
  }
  for (const char* rate : {"nan", "inf", "-1", "fast"}) {
    refused(std::string("--learning-rate ") + rate, "finite number", 2);
  }
  refused("--seed -1", "--seed: '-1'", 2);
  refused("--opt best", "not one of sgd, momentum", 2);
  refused("--save ''", "empty", 2);
  refused("--frobnicate", "--frobnicate", 2);
  refused("--model nope", "unknown model 'nope'; choose from");
  refused("--dataset nope", "unknown data set 'nope'; choose from");
  refused("--batch-size 41", "exceeds the 40 training samples");
  CHECK(run("").status == 2);
  CHECK(run("train").err.c_str() == doctest::Contains("--model is required"));
}

TEST_CASE_FIXTURE(Refusals, "bad archives") {
  refused("--dataset missing.npz", "missing.npz: No such file");
  folder.write("cut.npz", contents_of(folder / "data.npz").substr(0, 500));
  refused("--dataset cut.npz", "cut.npz: the archive is truncated");
  refused_data({{"images", x}, {"y", y}}, "no array named x (it has: images, y)");
  refused_data({{"x", x}, {"y", y}, {"x_test", x}}, "no array named y_test");
  refused_data({{"x", x}, {"y", y.slice(0, 39)}}, "x has 40 rows, but bad.npz: y has 39");
  refused_data({{"x", x.slice(0, 0)}, {"y", y.slice(0, 0)}}, "none empty");
  refused_data({{"x", x.astype(DType::i32)}, {"y", y}}, "uint8");
  refused_data({{"x", x}, {"y", y.reshape({20, 2})}}, "one class number a row");
  refused_data({{"x", x}, {"y", y}, {"x_test", x.reshape({40, 16})}, {"y_test", y}}, "[40, 16]");
  for (const double label : {-1.0, 0.5, 1e18, double{NAN}}) {
    refused_data({{"x", x.slice(0, 2)}, {"y", array<double>({2}, {0, label})}}, "in row 1");
  }
}

TEST_CASE_FIXTURE(Refusals, "bad IDX files") {
  const std::string mnist = "--dataset mnist --data-dir .";
  refused(mnist, "cannot find train-images-idx3-ubyte");
  const std::string images{0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 1, 50, 60};
  const std::string labels{0, 0, 8, 1, 0, 0, 0, 2, 3};
  folder.write("train-images-idx3-ubyte", images.substr(0, images.size() - 1));
  refused(mnist, "train-images-idx3-ubyte: the file is truncated");
  folder.write("train-images-idx3-ubyte", labels + '\1');
  refused(mnist, "not images");
  folder.write("train-images-idx3-ubyte", images);
  folder.write("train-labels-idx1-ubyte", labels + '\12');
  refused(mnist, "label 10 in row 1");
  folder.write("train-labels-idx1-ubyte", labels + '\11');
  refused(mnist + " --validate", "cannot find t10k-images");
  CHECK(train(mnist + " --model logreg --batch-size 2").losses.size() == 1);
}

TEST_CASE_FIXTURE(Refusals, "bad weights, and paths that cannot be written") {
  train("--model mlp --steps 0 --save mlp.npz");
  refused("--init mlp.npz", "mlp.npz does not fit this model and data set: the weights have fc2.");
  refused("--init data.npz", "lack fc1.weight");
  save_npz(folder / "nan.npz", {{"fc1.bias", array<float>({3}, {0, NAN, 0})}});
  refused("--init nan.npz", "fc1.bias has values that are not finite");
  refused("--save no/such.npz", "cannot write no/such.npz: No such file");
  refused("--save .", "not a regular file");
  refused("--steps 0 >/dev/full", "cannot write the report");
}

TEST_CASE_FIXTURE(Refusals, "no output replaces an input or another output") {
  const std::string before = contents_of(folder / "data.npz");
  for (const std::string flag : {"--save", "--checkpoint", "--predict", "--log", "--trace"})
    refused(flag + " ./data.npz", "also given to --dataset");
  CHECK(contents_of(folder / "data.npz") == before);
  refused("--checkpoint run.npz --resume --trace run.npz", "also given to --checkpoint");
  train("--model logreg --steps 1 --save w.npz --trace t.json --dry-run");
  CHECK(!std::filesystem::exists(folder / "t.json"));
  train("--model logreg --steps 1 --save w.npz");
  train("--model logreg --steps 1 --init w.npz --save w.npz");
}

TEST_CASE_FIXTURE(Refusals, "training that diverges stops, and saves nothing") {
  refused("--model mlp --learning-rate 1e30 --save w.npz", "is not finite at step");
  save_npz(folder / "big.npz", {{"x", array<float>({2, 1}, {1e30, 1e30})}, {"y", y.slice(0, 2)}});
  const Outcome last_step = run(
      "train --model logreg --dataset big.npz --batch-size 2 --learning-rate 1e30 --save w.npz");
  CHECK(last_step.status == 1);
  CHECK(last_step.err.c_str() == doctest::Contains("nothing was saved"));
  CHECK(!std::filesystem::exists(folder / "w.npz"));
}
