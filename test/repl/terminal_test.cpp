// `tutti repl`, `tutti train --repl` and `tutti doctor`, as a person and a script meet them.
#include "test/repl/terminal.hpp"

#include <csignal>
#include <thread>

namespace tutti::test {
namespace {

constexpr const char* fresh_prompt = "exec $0 repl --workers 3 --device cpu";
const std::string train =
    "$0 train --model logreg --dataset data.npz --batch-size 4 --no-shuffle "
    "--workers 2 --device cpu --repl ";

// Row 10, which rank 1 gets in the third step, overflows.
void write_data(const Scratch& home, float in_row_10) {
  Array x = random_array({12, 2}, 1, DType::f32);
  x.values<float>()[20] = x.values<float>()[21] = in_row_10;
  save_npz(home / "data.npz",
           {{"x", x}, {"y", array<std::int64_t>({12}, {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1})}});
}

}  // namespace

TEST_CASE("a tab in pasted text is a blank") {
  const Scratch home;
  Terminal user(home, fresh_prompt);
  user.expect("\x1b[?2004h");
  user.enter("n2 = 99\n");
  user.enter("\x1b[200~v = [1,\t2]\x1b[201~\n");
  user.enter("v\n");
  user.expect("i64[2] ");
  CHECK(user.expect("]") == "[1, 2");
}

TEST_CASE("a terminal gets completion, editing and a history that lasts") {
  const Scratch home;
  save_npy(home / "numbers.npy", scalar(41));
  {
    Terminal user(home, fresh_prompt);
    user.enter("var weights = [6, 7]\n");
    user.enter("pri\tprod(wei\t)\n");
    user.expect("i64[] 42");
    user.enter("all_\t");
    user.expect("all_gather   all_reduce   all_to_all");
    user.type("r\tweights by sum\n");
    user.expect("sum\n");
    user.enter("\033[A\033[A\001print 1 + \013sum(weights)\n");  // Up, up, Ctrl-A and Ctrl-K.
    user.expect("i64[] 40");
    user.enter("load num\t\n");
    user.expect("numbers: i32[]");
    user.enter("a typo\n");
    user.enter("\004");
    CHECK(user.status() == 0);
  }
  Terminal user(home, fresh_prompt);
  user.enter("\033[A\033[A\n");
  user.expect("numbers: i32[]");
  user.enter("quit\n");
  CHECK(user.status() == 0);
}

TEST_CASE("the keys are IPython's") {
  const Scratch home;
  Terminal user(home, fresh_prompt);
  const auto gives = [&](const std::string& keys, const std::string& value) {
    user.enter(keys + "\r");
    user.expect("\x1b[?2004l" + value + "\n");
  };
  gives("1000 + 1", "1001");
  gives("2000 + 2", "2002");
  gives("10\033[A", "1001");        // Up finds a line that starts alike.
  gives("30\033[A\033[B3", "303");  // If none does, the line stays.
  gives("\033[A\033[A\033[B", "303");
  gives("2\033[1~4\033[4~7", "427");                        // Home and End.
  gives("100 + 20\033[1;5D\033[1;5D5\033[1;5C0", "51020");  // Ctrl and the arrows.
  gives("junk 64\033[D\033[D\025", "64");                   // Ctrl-U leaves what follows.
  gives("_ + 1", "65");
  user.enter("exit()\r");
  CHECK(user.status() == 0);
}

TEST_CASE("pasted lines wait for Enter, and an open bracket for its end") {
  const Scratch home;
  Terminal user(home, fresh_prompt);
  user.enter("\x1b[200~(tutti) a = 20\r(tutti) a + 1\r21\r(tutti) a * 111\x1b[201~");
  user.expect("111");
  user.type("1\r");
  user.expect("\x1b[?2004l21\n22220\n");
  user.enter("sum([1,  # one\r");
  user.expect("    ... ");
  user.type("2])\r");
  user.expect("i64[] 3\n");
  user.enter("\033[A + 1\r");  // The history has the whole statement.
  user.expect("i64[] 4\n");
  user.enter("\x1b[200~\r  sum([2,\r\r 3])\x1b[201~\r");
  user.expect("i64[] 5\n");
  user.enter("[1,\r");
  user.expect("    ... ");
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  user.type("\003");
  user.enter("7 * 8\r");
  user.expect("\x1b[?2004l56\n");
}

TEST_CASE("paths may start at home or hold blanks, and arrays fit the terminal") {
  const Scratch home;
  std::filesystem::create_directory(home / "my data");
  save_npy(home / "my data/a (1).npy", ones<int>({2, 40}));
  Terminal user(home, std::string("stty cols 40; ") + fresh_prompt);
  for (const char* typed : {"load ~/my\ta\t v\r", "load 'my d\ta\t v\r"}) {
    user.enter(typed);
    user.expect("v: i32[2, 40]");
  }
  user.enter("v\r");
  user.expect("i32[2, 40]\n");
  std::istringstream lines(user.expect("]]"));
  std::int64_t ones = 0;
  for (std::string line; std::getline(lines, line); ones += std::ranges::count(line, '1'))
    CHECK(line.size() < 40);
  CHECK(ones == 80);
}

TEST_CASE("two prompts that are open at once both keep their history") {
  const Scratch home;
  Terminal one(home, fresh_prompt), two(home, fresh_prompt);
  two.expect("\x1b[?2004h");
  one.enter("11 * 11\r");
  one.expect("121");
  two.type("history\r");
  two.expect("11 * 11\nhistory\n");
}

TEST_CASE("Ctrl-C drops a line or ends a long call, and the team goes on") {
  const Scratch home;
  Terminal user(home, fresh_prompt);
  user.enter("input x: f32[rows, 1, 1]\n");
  user.enter("var w = ones([1000, 1000])\n");
  user.enter("def slow(x) = w := w + sum(sin(x * w), 0)\n");
  user.enter("xs = ones([9000000, 1, 1])\n");
  user.enter("half a line");
  user.expect("half a line");
  std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Until it reads again.
  user.type("\003");
  user.enter("\022");  // Ctrl-R.
  user.expect("bck:");
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  user.type("\003");
  user.enter("a = 1, 111 * 3, slow(xs, slices=3000000)\n");  // This would take an hour.
  user.expect("333");
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  user.type("\003");
  user.expect("interrupted; only what had finished stands: the value of a");
  user.enter("slow(0 * xs[:3]), max(gather(w))\n");
  user.expect("f32[] 1\n");
  user.enter("\004");
  CHECK(user.status() == 0);
}

TEST_CASE("a script goes on after a failed line, and then exits with 1") {
  const Scratch home;
  Terminal good(home, "printf 'workers\\nhelp\\n' | $0 repl --workers 3");
  CHECK(good.status() == 0);
  CHECK(good.screen.c_str() == doctest::Contains("\n   2  "));
  CHECK(good.screen.c_str() == doctest::Contains("all_reduce VARIABLE"));
  for (const char* ending : {"", "quit\n7 * 7"}) {
    home.write("script", std::string("oops\n6 * 7\n") + ending);
    Terminal bad(home, "exec $0 repl script --workers 1 2>errors");
    CHECK(bad.status() == 1);
    CHECK(bad.screen == "42\n");
    CHECK(contents_of(home / "errors").c_str() ==
          doctest::Contains("script:1: there is no command"));
  }
}

TEST_CASE("the trainer stops before its first step, after `step` and on Ctrl-C") {
  const Scratch home;
  write_data(home, 1);
  Terminal user(home, "exec " + train + "--steps 2000000000");
  user.expect("stopped before step 1 of");
  user.enter("kept = get(fc1.bias)\n");
  user.enter("step 2\n");
  user.expect("stopped before step 3 of");
  user.enter("batch, max(abs(kept - fc1.bias)) > 0\n");
  user.expect("[8, 9, 10, 11]\nbool[] true");
  user.enter("continue\n");
  user.expect("epoch 2/");
  user.type("\003");
  user.expect("stopped before step");
  user.enter("\004");  // From now on Ctrl-C is what it usually is.
  user.expect("epoch ");
  user.type("\003");
  CHECK(user.status() == -SIGINT);
}

TEST_CASE("the trainer stops on a NaN and on a worker's error, and tries the step again") {
  const Scratch home;
  write_data(home, 3e38F);
  home.write("mend",
             "set fc1.weight = 1\ncontinue\nnan step(x, y, rate, batch=batch)\nset fc1.weight = 0\n"
             "step\nprint 6 * 7\nquit\n");
  Terminal mended(home, train + "--steps 4 --learning-rate 0 <mend");
  mended.expect("not finite at step 3");
  mended.expect("rank 1: ");
  CHECK(mended.expect("made 2 infinities, first at [2, 0] of the batch").find('\n') ==
        std::string::npos);
  mended.expect("stopped before step 4 of 4; the last loss was");
  mended.expect("42");
  CHECK(mended.status() == 0);

  Terminal failing(home, "printf 'set fc1.weight = 1\\ncontinue\\n' | TUTTI_CHECK_NAN=1 " + train +
                             "--learning-rate 0");
  failing.expect("step 3 failed: step: rank 1: ");
  CHECK(failing.status() == 1);
}

TEST_CASE("the trainer takes a rate that is set at its prompt") {
  const Scratch home;
  write_data(home, 1);
  home.write("lower", "set rate = 0.25\nstep 2\nset rate = -1\ncontinue\n");
  Terminal lowered(home, train + "--steps 4 --learning-rate 8 --gamma 0.5 --save set.npz <lower");
  lowered.expect("the rate is 0.25 from here on");
  lowered.expect("not -1, so it stays 0.25");
  CHECK(lowered.status() == 1);
  Terminal plain(home, train + "--steps 4 --learning-rate 0.25 --save plain.npz </dev/null");
  REQUIRE(plain.status() == 0);
  CHECK(contents_of(home / "set.npz") == contents_of(home / "plain.npz"));
}

TEST_CASE("doctor reports the machine, and each problem with its fix") {
  const Scratch home;
  Terminal well(home, "CUDA_VISIBLE_DEVICES= TUTTI_PLUGIN_PATH=. taskset -c " +
                          std::to_string(sched_getcpu()) + " $0 doctor");
  for (const char* words :
       {"cores        1 usable", "available, of", "vectors", "change or unset it",
        "libtutti_cuda.so, is not in [.]; build", "libtutti_mpi.so", "passed, with 2 workers"})
    well.expect(words);
  CHECK(well.status() == 0);
  Terminal ill(home, "CUDA_VISIBLE_DEVICES= TUTTI_STALL_WARNING=soon $0 doctor");
  ill.expect("PROBLEM: on the CPU: TUTTI_STALL_WARNING must be");
  CHECK(ill.status() == 1);
}

}  // namespace tutti::test
