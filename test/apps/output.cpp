// What the command prints, and where.
#include <algorithm>

#include "test/apps/command.hpp"

using namespace tutti::test;
using doctest::Contains;

namespace {

const std::string two_epochs =
    "train --model mlp --dataset data.npz --batch-size 11 --num-epochs 2";
const std::string erase_line = "\r\033[K";

// What a terminal showed, then erased.
std::vector<std::string> bars_in(const std::string& out) {
  std::vector<std::string> bars;
  for (auto at = out.find(erase_line); at != std::string::npos;) {
    const auto begin = at + erase_line.size();
    at = out.find(erase_line, begin);
    const std::string shown = out.substr(begin, at - begin);
    if (!shown.empty() && shown.back() != '\n') bars.push_back(shown);
  }
  return bars;
}

}  // namespace

TEST_CASE_FIXTURE(Command, "a pipe gets plain lines") {
  const Outcome outcome = run(two_epochs);
  CHECK(outcome.status == 0);
  CHECK(outcome.err.empty());
  CHECK(outcome.out.starts_with("epoch 1/2  loss 1."));
  CHECK(outcome.out.c_str() == Contains("\nepoch 2/2  loss "));
  CHECK(outcome.out.c_str() == Contains("\nsteps: 6\n"));
  CHECK(outcome.out.find_first_of("\r\033") == std::string::npos);
}

TEST_CASE_FIXTURE(Command, "a terminal gets a bar that fits, and a line for each epoch") {
  const std::string out = run(two_epochs, 100).out;
  CHECK(out.find(erase_line + "epoch 2/2  loss ") != std::string::npos);
  const auto bars = bars_in(out);
  REQUIRE(!bars.empty());
  CHECK(bars[0].starts_with("epoch 1/2  [###.................] 16%  loss 1."));
  CHECK(bars[0].c_str() == Contains(" samples/s  "));
  CHECK(bars[0].ends_with(" left"));

  const auto narrow = bars_in(run(two_epochs, 30).out);
  REQUIRE(!narrow.empty());
  for (const std::string& bar : narrow) CHECK(bar.size() < 30);
}

TEST_CASE_FIXTURE(Command, "the JSON line has its fields, in order") {
  const Report report = train("--model logreg --workers 3 --steps 4 --warmup 1 --validate");
  CHECK(report.keys == std::vector<std::string>{"model", "workers", "batch_size", "steps", "losses",
                                                "samples_per_s", "startup_s", "peak_pss_mb",
                                                "accuracy"});
  CHECK(report.numbers.at("workers") == 3);
  CHECK(report.numbers.at("batch_size") == 11);
  CHECK(report.numbers.at("steps") == 4);
  for (const char* key : {"samples_per_s", "startup_s", "peak_pss_mb"}) {
    CHECK(report.numbers.at(key) > 0);
  }
  CHECK(!train("--model logreg --steps 2 --warmup 2").numbers.contains("samples_per_s"));
}

TEST_CASE_FIXTURE(Command, "the help lists the models") {
  const Outcome help = run("train --help");
  CHECK(help.status == 0);
  CHECK(help.out.c_str() == Contains("logreg"));
  CHECK(run("--version").out.starts_with("tutti "));
}
