// Looking at a program's team from the prompt, and changing it.
#include <csignal>

#include "test/repl/prompt.hpp"

namespace tutti::test {

TEST_CASE_FIXTURE(Prompt, "it shows the program's variables and functions") {
  const Expr x = input<float>("x", {rows, 2});
  const Shared v = shared("fc.bias", array<float>({2, 2}, {1, 2, 3, 4}));
  const Shared twin = shared("fc.bias", scalar(7));
  const Shared odd = shared("an odd name", scalar(8));
  const Function f = team.function({.inputs = {x}, .outputs = {sum(matmul(x, v))}});
  team.set(v, array<float>({2, 2}, {1, NAN, 3, 9}), 1);
  CHECK_SAYS("vars", "fc.bias        f32[2, 2]  on ranks 0-2");
  CHECK(say("print fc.bias@1[1:2, :], fc.bias_2, `an odd name`") ==
        "f32[1, 2]\n[[3, 9]]\ni32[] 7\ni32[] 8");
  CHECK(say("funcs") == "fn(x: f32[rows, 2]): 1 output, 0 updates, 0 calls");
  CHECK(say("diff") ==
        "fc.bias: rank 1 differs from rank 0 in 2 of 4 elements, most at [0, 1]: nan against 2");
  CHECK(say("stats fc.bias") ==
        "           shape   NaN  inf  min  max   mean    std  1 to 9\n"
        "fc.bias@0  [2, 2]    0    0    1    4    2.5  1.118  |█ █ █ █         |\n"
        "fc.bias@1  [2, 2]    1    0    1    9  4.333  3.399  |█   █          █|\n"
        "fc.bias@2  [2, 2]    0    0    1    4    2.5  1.118  |█ █ █ █         |");
  CHECK_SAYS("graph fn", "%0 = matmul(x, fc.bias) : f32[rows, 2]  commands_test.cpp:");
  CHECK_SAYS("plan fn", "all_reduce");
  CHECK_SAYS("plan fn, slices=2", "for each slice:");
  for (const int pid : team.pids()) CHECK_SAYS("workers", std::to_string(pid).c_str());
}

TEST_CASE_FIXTURE(Prompt, "a numbered name means the same to `print` as to `vars`") {
  const Shared first = shared("n", scalar(1));
  Shared second = shared("n", scalar(2));
  const Shared third = shared("n_2", scalar(3));
  team.shapes({first, second, third});
  CHECK(say("print n, n_2, n_2_2") == "i32[] 1\ni32[] 2\ni32[] 3");
  second = Shared();
  CHECK(say("print n_2") == "i32[] 3");
  refuses("print n_2_2", "n_2_2");
}

TEST_CASE_FIXTURE(Prompt, "every collective is a command") {
  const Shared v = shared("v", zeros<float>({1}), {Dim("n")});
  const std::pair<const char*, const char*> cases[] = {
      {"broadcast v", "[1, 2, 1, 2, 1, 2]"},
      {"all_reduce v", "[3, 4, 3, 4, 3, 4]"},
      {"all_reduce v by max", "[5, 6, 5, 6, 5, 6]"},
      {"reduce v by sum", "[9, 12]\nf32[6] [9, 12, 3, 4, 5, 6]"},
      {"all_gather v", "f32[18] [1, 2, 3, 4, 5, 6, 1,"},
      {"all_to_all v", "[1, 3, 5, 2, 4, 6]"},
      {"all_to_all v, [[0, 0, 2], [0, 2, 0], [2, 0, 0]]", "[5, 6, 3, 4, 1, 2]"},
      {"scatter v = v@2, batch=[1, 0, 1]", "[6, 5, 6]"},
      {"scatter v = arange(9, f32), batch=2:5", "[2, 3, 4]"},
      {"set v = 7", "[7, 7, 7, 7, 7, 7]"},
      {"set v[0] = 0", "[0, 2, 0, 4, 0, 6]"},
      {"set v@1[::-1] = [8, 9]", "[1, 2, 9, 8, 5, 6]"}};
  for (const auto& [line, expected] : cases)
    CHECK_SAYS(std::string("scatter v = [1, 2, 3, 4, 5, 6]\n") + line + "\ngather v by concat",
               expected);
}

TEST_CASE_FIXTURE(Prompt, "load and save take npy and npz, and change all variables or none") {
  const Shared v = shared("v", array<float>({2}, {1, 2}));
  const Shared d = shared("d", array<std::int32_t>({4}, {1, 2, 3, 4}), {rows});
  const std::string all = folder / "all.npz";
  say("save " + all + "\nsave \"" + (folder / "a b.npz").string() + "\", v, twice = 2 * v");
  check_near(load_npz(all).at("d"), {1, 2, 3, 4});
  check_near(load_npz(folder / "a b.npz").at("twice"), {2, 4});
  say("set v = 0\nset d = 0\nload " + all);
  check_near(team.get(v, 2), {1, 2});
  check_near(team.get(d, 2), {4});

  save_npz(all, {{"d", array<std::int32_t>({1}, {9})}, {"v", zeros<float>({3})}});
  refuses("load " + all, "cannot hold f32[3]");
  check_near(team.get(d), {1, 2, 3, 4});
  save_npy(folder / "data.npy", array<double>({1}, {0.5}));
  CHECK_SAYS("load " + (folder / "data.npy").string() + "\ndata * 3", "f64[1] [1.5]");
  refuses("drop data\ndata", "no command 'data'");
}

TEST_CASE_FIXTURE(Prompt,
                  "it returns at continue and step, and keeps its names for the next time") {
  CHECK(run("a = 2\ncontinue\na = 3").empty());
  CHECK((!result.input_ended && result.steps == 0));
  CHECK(run("a * given\nstep 4\na", {{{"given", scalar(1.5)}}, {}, true}) == "f64[] 3\n");
  CHECK(result.steps == 4);
  refuses("print given", "there is no 'given'");
  CHECK_REFUSED(repl(team, {.script = folder / "none"}), "No such file");
  CHECK_REFUSED(repl(team, {.script = folder.path()}), "cannot read");
  CHECK_REFUSED(repl(team, {.script = "/dev/zero"}), "longer than");
}

TEST_CASE_FIXTURE(Prompt, "a visit leaves the program's random numbers as they would have been") {
  const auto draw = [](Team& on) { return on.function({.outputs = {uniform({4})}})()[0]; };
  Team untouched = team_of(1);
  say("def f() = uniform([2])\nf(), normal([2])\ncheck f()");
  CHECK(same(draw(team), draw(untouched)));
}

TEST_CASE_FIXTURE(Prompt, "a lost worker shows, and restart replaces it") {
  say("var w = 3.0\ndef f() = w * 2");
  kill(team.pids()[2], SIGKILL);
  refuses("f()", "type `restart`");
  CHECK_SAYS("workers", "lost");
  CHECK(say("restart\nf()") == "replaced rank 2\nf32[] 6");
}

TEST_CASE("stages show who holds what, and each rank's plan") {
  Prompt prompt(4);
  const Expr x = input<float>("x", {rows, 2});
  const Shared a = shared("a", ones<float>({2}));
  const Shared b = shared("b", ones<float>({2}));
  const Expr hidden = end_stage(x * a);
  const auto [logs, line] = std::pair(log(hidden * b), here());
  const Expr loss = mean(logs);
  const Function f =
      prompt.team.function({.name = "f",
                            .inputs = {x},
                            .outputs = {loss},
                            .updates = {{a, a - grad(loss, a)}, {b, b - grad(loss, b)}}});
  const std::string printed = prompt.say(
      "xs = 1 + uniform([8, 2])\nvars\ndiff b\nplan f, slices=2\ntime f(xs, slices=2)\n"
      "nan f(concatenate([xs[:7], [[1, -1.0]]]), slices=2)\ncheck f(xs, slices=2)");
  for (const std::string& words : std::vector<std::string>{
           "on ranks 0, 2", "the copies on ranks 1, 3 are identical", "send to 1", "receive from 2",
           "rank 3: " + line + ": log made 1 NaN, first at [7, 1]",
           "solo: agrees\nthe reference device: agrees"}) {
    CHECK_MESSAGE(printed.find(words) != std::string::npos, words, "\n", printed);
  }
}

}  // namespace tutti::test
