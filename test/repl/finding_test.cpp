// check, nan and time, on functions whose faults are known, and TUTTI_CHECK_NAN.
#include <unistd.h>

#include <thread>

#include "test/repl/prompt.hpp"

namespace tutti::test {
namespace {

void copy_input(KernelCall& call) {
  std::ranges::copy(call.input(0).values<float>(), call.output(0).values<float>().begin());
}

const Kernel wrong_on_rank_2 = kernel("wrong_on_rank_2", [](KernelCall& call) {
  copy_input(call);
  if (call.rank() == 2) call.output(0).values<float>()[0] += 1;
});

const Kernel wrong_backwards =
    kernel("wrong_backwards", copy_input, [](auto&, auto&, const std::vector<Expr>& dy) {
      return std::vector{wrong_on_rank_2(dy, {DType::f32, {rows}})};
    });

// The reference device's workers are other processes than the team's.
const Kernel by_process = kernel("by_process", [](KernelCall& call) {
  for (float& value : call.output(0).values<float>()) value = static_cast<float>(getpid());
});

const Kernel slow_on_rank_1 = kernel("slow_on_rank_1", [](KernelCall& call) {
  copy_input(call);
  if (call.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(200));
});

}  // namespace

TEST_CASE_FIXTURE(Prompt, "on any device, check, nan and time change nothing") {
  say("input x: f32[rows]\nvar w = 2.0\ndef f(x) = w := w + sum(sqrt(x))");
  CHECK(say("check f([1, 4, 9])") == "solo: agrees\nthe reference device: agrees");
  CHECK(say("nan f([1, 4, -9])") ==
        "rank 2: s:3: sqrt made 1 NaN, first at [2] of the batch, from f32[1] (-9)");
  CHECK_SAYS("time f([1, 4, 9])", "all_reduce");
  CHECK(say("gather w\nfuncs") ==
        "f32[3] [2, 2, 2]\nf(x: f32[rows]): 0 outputs, 1 update, 0 calls");
}

TEST_CASE_FIXTURE(Prompt, "check names the first op that differs") {
  const Expr x = input<float>("x", {rows});
  const Expr early = exp(x);
  const auto [wrong, line] = std::pair(wrong_on_rank_2({early}, {DType::f32, {rows}}), here());
  Expr late = wrong;
  for (int i = 0; i < 40; ++i) late = late * 1.01;
  const Function f = team.function({.name = "f", .inputs = {x}, .outputs = {early, mean(late)}});
  const std::string printed = say("check f([0, 0, 0, 0])");
  CHECK(printed.starts_with("solo: output 1 differs"));
  CHECK(printed.c_str() ==
        doctest::Contains(
            (line + ": wrong_on_rank_2, in 1 of 4 elements, most at [3]: 2 against 1\n").c_str()));
  CHECK(printed.ends_with("the reference device: agrees"));
  CHECK_SAYS("check f([0, 0, 0, 0]), tolerance=0.5", "solo: agrees");

  const Function g = team.function(
      {.name = "g", .inputs = {x}, .outputs = {by_process({late}, {DType::f32, {rows}})}});
  const std::string both = say("check g([0, 0, 0]), tolerance=1e-9");
  CHECK(both.substr(both.find("the reference device: output 0")).find("by_process") !=
        std::string::npos);
}

TEST_CASE_FIXTURE(Prompt, "check follows a gradient back to the op whose rule differs") {
  const Expr x = input<float>("x", {rows});
  const Shared w = shared("w", scalar(1.0F));
  const auto [y, line] = std::pair(wrong_backwards({exp(x * w)}, {DType::f32, {rows}}), here());
  const Function f =
      team.function({.name = "f", .inputs = {x}, .updates = {{w, grad(sum(y * y), w)}}});
  CHECK_SAYS("check f([0, 0, 1])",
             ("differs is " + line + ": gradient of wrong_backwards, in 1 of 3").c_str());
}

TEST_CASE_FIXTURE(Prompt,
                  "check gives both sides the same random numbers, and knows micro-batches") {
  say("input x: f32[rows, 2]\nxs = normal([7, 2])\ndef f(x) = sum(dropout(x, 0.5))\nf(xs)");
  CHECK(say("check f(xs, slices=2)") == "solo: agrees\nthe reference device: agrees");
  CHECK_SAYS("def g(x) = argmax(x, 0) by sum, var(x) by avg\ncheck g(xs, outputs=1)",
             "per micro-batch");
  CHECK_SAYS("var d: f32[rows, 2] = xs\ndef h() = sum(d), d := d - mean(d)\ncheck h()",
             "solo: agrees");
}

TEST_CASE_FIXTURE(Prompt, "nan finds the source, and passes over those that do no harm") {
  say("input x: f32[rows]\nvar w = 0.0");
  const std::pair<const char*, const char*> cases[] = {
      {"sum(x)", "no op made a NaN or an infinity"},
      {"where(x > 2, log(x - 2), 0)", "but nothing of that reaches an output"},
      {"where(x > 9, log(-x), 0) + 1 / (x - 5)",
       "rank 2: s:1: / (its div) made 1 infinity, first at [4]"},
      {"exp(x * 30) * 0", "rank 1: s:1: exp made 1 infinity, first at [2]"},
      {"exp(where(x > 3, -inf, x))", "no op made"},
      {"grad(sum(sqrt(w * x)), w)", "gradient of sqrt"},
      {"log(w * x)", "the same step does so on ranks 1-2"},
      {"matmul(sqrt(x - 1.5), x)", "rank 0: s:1: sqrt made 1 NaN, first at [0]"},
      {"sum(x * 0 + 1e38)", "the combine for s:1: sum (its all_reduce) made 1 infinity"}};
  for (const auto& [value, words] : cases)
    CHECK_SAYS(std::string("def f(x) = ") + value + "\nnan f([1, 2, 3, 4, 5, 6], slices=2)", words);
  CHECK_SAYS("def f(x) = max(x), mean(x)\nnan f([1])", "no op made");  // Two ranks have no rows.
  CHECK_SAYS("def f(x) = x * w\nset w@1 = nan\nnan f([1, 2])", "note: w@1 already holds 1 NaN");
}

TEST_CASE_FIXTURE(Prompt, "time names the op and the rank that the others wait for") {
  const Expr x = input<float>("x", {rows});
  const Function f = team.function(
      {.name = "f", .inputs = {x}, .outputs = {sum(slow_on_rank_1({x}, {DType::f32, {rows}}))}});
  std::istringstream report(say("time f([1, 2, 3])"));
  std::string line;
  for (int row = 0; row < 3; ++row) std::getline(report, line);
  CHECK(line.c_str() == doctest::Contains("3  slow_on_rank_1"));
  CHECK(report.str().c_str() == doctest::Contains("the slowest is rank 1"));
}

TEST_CASE("on any device, TUTTI_CHECK_NAN fails the call that makes one, and no other") {
  setenv("TUTTI_CHECK_NAN", "yes", 1);
  CHECK_REFUSED(team_of(1), "TUTTI_CHECK_NAN must be 0 or 1");
  setenv("TUTTI_CHECK_NAN", "1", 1);
  Team team = team_of(3);
  unsetenv("TUTTI_CHECK_NAN");
  const Expr x = input<float>("x", {rows});
  const Shared w = shared("w", scalar(2.0F));
  const auto [root, line] = std::pair(sqrt(x), here());
  const Function f =
      team.function({.inputs = {x}, .updates = {{w, w + sum(where(x > -5, root, 0))}}});
  check_error([&] { f({array<float>({3}, {1, -4, 9})}); },
              {"rank 1: " + line + ": sqrt made 1 NaN"});
  check_near(team.gather(w), {2, 2, 2});
  f({array<float>({3}, {1, -6, 9})});
  check_near(team.gather(w), {6, 6, 6});
}

}  // namespace tutti::test
