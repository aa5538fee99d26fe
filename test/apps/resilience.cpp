// Runs that are killed, interrupted, short of disk, or fed NaN.
#include <algorithm>
#include <cmath>

#include "test/apps/runs.hpp"

namespace tutti::test {
namespace {

using doctest::Contains;

}  // namespace

TEST_CASE_FIXTURE(Runs, "a run that is killed, and resumed, ends with the same bits") {
  CHECK(run_and("kill -KILL $$", resumable + "--steps 100000000").status == -1);
  check_resumes_exactly();
}

TEST_CASE_FIXTURE(Runs, "SIGTERM and Ctrl-C save the run") {
  for (const std::string signal : {"TERM", "INT", "HUP"}) {
    std::filesystem::remove(folder / "run.ckpt");
    const Outcome outcome = run_and("kill -" + signal + " $$", resumable + "--steps 100000000");
    CHECK(outcome.status == -1);
    CHECK(outcome.err.c_str() ==
          Contains(("stopped after step " + std::to_string(steps_saved())).c_str()));
    check_resumes_exactly();
  }
}

TEST_CASE_FIXTURE(Runs, "SIGUSR1 and the clock save a run in the middle of an epoch") {
  save_npz(folder / "data.npz",
           {{"x", zeros<float>({3'000'000, 1})}, {"y", zeros<std::uint8_t>({3'000'000})}});
  const std::string flags =
      resumable + "--batch-size 1 --steps 100000000 --log-interval 1 >progress";
  const std::string then_kill =
      "for i in $(seq 6000); do [ -e run.ckpt ] && break; sleep 0.01; done; kill -KILL $$";
  run(flags + " --checkpoint-interval 0.05", {}, "(" + then_kill + ") >/dev/null 2>&1 &");
  CHECK(steps_saved() < 3'000'000);
  std::filesystem::remove(folder / "run.ckpt");
  std::filesystem::remove(folder / "progress");
  run(flags, {},
      "(for i in $(seq 6000); do [ -s progress ] && break; sleep 0.01; done; kill -USR1 $$; " +
          then_kill + ") >/dev/null 2>&1 &");
  CHECK(steps_saved() < 3'000'000);
}

TEST_CASE_FIXTURE(Runs, "`quit` keeps the steps, and a rate set at the prompt survives a resume") {
  folder.write("typed", "set rate = 0.125\nstep 3\nquit\n");
  CHECK(run(resumable + "--steps 9 --repl --save w.npz <typed").status == 0);
  CHECK(steps_saved() == 3);
  CHECK(exists(folder / "w.npz"));
  run(resumable + "--steps 4 --log log.csv");
  CHECK(file("log.csv").find(",0.125,") != std::string::npos);
  CHECK(run(resumable + "--steps 5 --log new.csv --learning-rate 0.5").err.c_str() ==
        Contains("gives way"));
  CHECK(file("new.csv").find(",0.5,") != std::string::npos);
}

TEST_CASE_FIXTURE(Runs, "whatever changes the course of a resumed run gets a notice") {
  const std::string flags =
      "train --model logreg --dataset data.npz --batch-size 7 --cosine --workers 2 --checkpoint "
      "run.ckpt --resume --steps ";
  REQUIRE(run(flags + "2").status == 0);
  CHECK(run(flags + "2 --workers 3 --slices 2").err.empty());
  CHECK(run(flags + "3").err.c_str() == Contains("--cosine schedule changes from 2 steps to 3"));
  CHECK(run(flags + "3 --on-nan skip").err.c_str() == Contains("--on-nan changes"));
  CHECK(run(flags + "4 --sync local").err.c_str() == Contains("--sync changes"));
  CHECK(run(flags + "4 --sync local --workers 1").err.c_str() == Contains("number of workers"));
  save_npz(folder / "data.npz", {{"x", pattern(x.shape(), 5)}, {"y", y}});
  CHECK(run(flags + "4").err.c_str() == Contains("training data changes"));
}

TEST_CASE_FIXTURE(Runs, "a run goes on from the middle of an epoch, under every --sync") {
  for (const std::string sync : {"global", "average", "local"}) {
    std::filesystem::remove(folder / "run.ckpt");
    REQUIRE(run(resumable + "--steps 7 --sync " + sync).status == 0);
    check_resumes_exactly("--sync " + sync);
  }
}

TEST_CASE_FIXTURE(Runs, "a run goes on with another number of workers, and its log with it") {
  const std::string model = "--model custom_mlp:1,8,0.2,0.3 --opt momentum ";
  const Doubles whole = train(model + "--workers 1 --steps 9").losses;
  train(model + "--workers 2 --steps 4 --checkpoint run.ckpt --log log.csv");
  folder.write("log.csv", file("log.csv") + "5,2,9.9,0.1,1\n6,2,");  // As a kill would leave it.
  const Doubles rest =
      train(model + "--workers 3 --steps 9 --checkpoint run.ckpt --resume --log log.csv").losses;
  CHECK(near(rest, {whole.begin() + 4, whole.end()}));
  CHECK(std::ranges::count(file("log.csv"), '\n') == 10);
  CHECK(file("log.csv").find(",9.9,") == std::string::npos);
}

TEST_CASE_FIXTURE(Runs, "a lost worker is replaced, and the run is none the worse") {
  const std::string worker = "$(pgrep -P $(pgrep -P $$ tutti-supervise))";
  const Outcome outcome =
      run_and("kill -KILL " + worker + "; sleep 0.5; kill $$", resumable + "--steps 100000000");
  CHECK(outcome.err.c_str() == Contains("restarting it"));
  check_resumes_exactly();
}

TEST_CASE_FIXTURE(Runs, "a save that runs out of room leaves the last checkpoint whole") {
  // The limit on a file's size stands in for a full disk. It is put in place after the fork.
  const Outcome outcome = run_and("prlimit --pid $$ --fsize=1000", resumable + "--steps 100000000");
  CHECK(outcome.status == 1);
  CHECK(outcome.err.c_str() == Contains("cannot write"));
  check_resumes_exactly();
}

TEST_CASE_FIXTURE(Runs, "a checkpoint is neither overwritten nor resumed by another run") {
  REQUIRE(run(resumable + "--steps 2").status == 0);
  CHECK(run(training + "--checkpoint run.ckpt").err.c_str() == Contains("add --resume"));
  CHECK(run(resumable + "--batch-size 8").err.c_str() ==
        Contains("made with --batch-size 7, not 8"));
  CHECK(run(resumable + "--learning-rate 0.5").err.c_str() == Contains("changes from 0.01 to 0.5"));
}

TEST_CASE_FIXTURE(Runs, "a step that is not finite stops the run, or is skipped on all workers") {
  Array samples = x.astype(DType::f32);
  for (float& value : samples.values<float>()) value /= 255;
  samples.values<float>()[19 * 16] = 3e38F;  // In the second batch of ten, on the last worker.
  samples.values<float>()[19 * 16 + 1] = -3e38F;
  save_npz(folder / "data.npz", {{"x", samples}, {"y", y}});
  save_npz(folder / "init.npz", {{"fc1.weight", array<float>({3, 16}, std::vector<float>(48, 2))},
                                 {"fc1.bias", zeros<float>({3})}});
  for (const std::string sync : {"global", "average", "local"}) {
    const std::string start =
        "train --model logreg --dataset data.npz --init init.npz --batch-size 10 --no-shuffle "
        "--opt adam --workers 2 --sync " +
        sync;
    CHECK(run(start).err.c_str() == Contains("not finite at step 2"));
    REQUIRE(run(start + " --steps 1 --save one.npz").status == 0);
    CHECK(run(start + " --steps 2 --on-nan skip --save two.npz").err.c_str() ==
          Contains("skipping"));
    CHECK(file("one.npz") == file("two.npz"));
  }
}

TEST_CASE_FIXTURE(Runs, "the schedule, the log, the timing, predictions and a dry run") {
  const Outcome outcome =
      run("train --model logreg --dataset data.npz --batch-size 20 --steps 4 --learning-rate 1 "
          "--gamma 0.5 "
          "--rate-warmup 2 --log log.csv --log-interval 3 --timing --predict out.npy --validate");
  for (const char* words : {"step 3/4  loss ", "first_step_s: ", "accuracy: "})
    CHECK(outcome.out.c_str() == Contains(words));
  std::istringstream log(file("log.csv"));
  std::string line;
  std::getline(log, line);
  for (const char* rate : {",0.5,", ",1,", ",1,", ",1,"}) {
    std::getline(log, line);
    CHECK(line.substr(4).c_str() == Contains(rate));
  }
  CHECK(load_npy(folder / "out.npy").shape() == Shape{40});

  CHECK(train("--model logreg --dry-run --save w.npz --checkpoint run.ckpt").losses.size() == 1);
  CHECK(!std::filesystem::exists(folder / "w.npz"));
  CHECK(!std::filesystem::exists(folder / "run.ckpt"));
  CHECK(run(training + "--steps 20", 100).out.c_str() == Contains(" |*"));  // The loss curve.
}

}  // namespace tutti::test
