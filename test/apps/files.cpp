// What the command does with the user's files and streams.
#include <filesystem>

#include "test/apps/runs.hpp"

namespace tutti::test {

TEST_CASE_FIXTURE(Runs, "no output replaces another file of the run, by whatever link") {
  std::filesystem::create_directory(folder / "real");
  std::filesystem::create_directory_symlink("real", folder / "link");
  std::filesystem::create_symlink("real/w", folder / "dangling");
  std::filesystem::create_hard_link(folder / "data.npz", folder / "hard");
  folder.write("script", "6 * 7\n");
  REQUIRE(run(training + "--steps 0 --save real/m.safetensors").status == 0);
  for (const std::string& arguments :
       {training + "--save real/w --predict link/w", training + "--save dangling --log link/w",
        training + "--log hard", training + "--init real --log link/m.safetensors",
        training + "--log both >both", std::string("repl script --trace ./script"),
        std::string("repl --trace script <script"), std::string("repl script --trace hard")}) {
    INFO(arguments);
    CHECK(run(arguments).err.find("would overwrite") != std::string::npos);
  }
  CHECK(file("script") == "6 * 7\n");
  CHECK(load_npz(folder / "data.npz").contains("x"));
}

TEST_CASE_FIXTURE(Runs, "the prompt and a run that is refused leave a run's files alone") {
  const std::string flags = training + "--checkpoint run.npz --trace t.json --log log.csv ";
  folder.write("typed", "step 2\nsave data.npz\nsave run.npz\nquit\n");
  folder.write("w.npz", "precious");
  CHECK(run(flags + "--repl --save w.npz <typed").status == 1);
  CHECK(load_npz(folder / "data.npz").contains("x"));
  CHECK(nn::load_checkpoint(folder / "run.npz").notes.at("steps") == "2");
  CHECK(file("w.npz") == "precious");
  CHECK(load_npz(folder / "w-step2.npz").contains("fc1.weight"));
  const std::string trace = file("t.json"), log = file("log.csv");
  CHECK(run(flags).status == 1);
  CHECK(file("t.json") == trace);
  run(flags + "--checkpoint mistyped.npz --resume");
  CHECK(file("log-earlier.csv") == log);
}

TEST_CASE_FIXTURE(Runs, "a second run on one checkpoint is refused") {
  run_and("'" TUTTI_COMMAND "' " + resumable + "2>second; kill $$",
          resumable + "--steps 100000000");
  CHECK(file("second").find("is writing it") != std::string::npos);
  check_resumes_exactly();
}

TEST_CASE_FIXTURE(Runs,
                  "with a stream closed or full, no text lands in a file, and the status tells") {
  run(training + "--steps 3 --json --log-interval 1 --log a.csv --trace t.json >/dev/null 2>&-");
  CHECK(run(training + "--steps 3 --log-interval 1 --log b.csv --save w.npz <&- >&-").status == 1);
  CHECK((file("a.csv") + file("b.csv") + file("t.json")).find("step 1/") == std::string::npos);
  CHECK(exists(folder / "w.npz"));
  for (const std::string command : {"doctor", "--help", "--version", "bench --list"})
    CHECK(run(command + " >/dev/full").status == 1);
}

TEST_CASE_FIXTURE(Runs, "a full log ends at a whole line, and the run is saved") {
  const Outcome outcome = run_and(
      "prlimit --pid $$ --fsize=50000; while ! grep -q 'log ends' stderr; do sleep 0.01; done; "
      "kill $$",
      resumable + "--steps 100000000 --log log.csv >/dev/null");
  CHECK(outcome.err.find("stopped after step") != std::string::npos);
  CHECK(file("log.csv").ends_with('\n'));
  check_resumes_exactly();
}

TEST_CASE_FIXTURE(Runs, "a log goes on in the way that a spreadsheet saved it") {
  const std::string flags = resumable + "--log log.csv --steps ";
  const auto after = [&](const std::string& log) {
    std::filesystem::remove(folder / "run.ckpt");
    REQUIRE(run(flags + "2").status == 0);
    folder.write("log.csv", log);
    run(flags + "3");
    return file("log.csv");
  };
  const std::string german =
      "\xEF\xBB\xBF\"step\";\"epoch\";\"loss\";\"learning_rate\";\"seconds\"\r\n1;1;0,5;0,01;"
      "1\r\n2;1;0,4;0,01;2";
  const std::string resumed = after(german);
  CHECK(resumed.starts_with(german + "\r\n3;1;"));
  CHECK(resumed.ends_with("\r\n"));
  CHECK(resumed.find('.') == std::string::npos);
  const std::string header = "step,epoch,loss,learning_rate,seconds,note\r";
  CHECK(after(header + "4,1,1,1,1\r2,1,2,1,1,ok\r1,1,3,1,1\r")
            .starts_with(header + "2,1,2,1,1,ok\r1,1,3,1,1\r3,1,"));
  CHECK(after(header + "2026 notes\r1,1,3,1,1\rmean,,3")
            .starts_with(header + "2026 notes\r1,1,3,1,1\rmean,,3\r3,1,"));
  CHECK(after("my notes\n") == "my notes\n");
}

TEST_CASE_FIXTURE(Runs, "files open as people save them") {
  // An array of strings, made from one of numbers whose header is as long.
  save_npz(folder / "D.NPZ", {{"x", x},
                              {"y", y},
                              {"x_test", x.slice(0, 3)},
                              {"x_val", x.slice(0, 9)},
                              {"y_val", y.slice(0, 9)},
                              {"names", zeros<float>({2})}});
  std::string archive = file("D.NPZ");
  folder.write("D.NPZ", archive.replace(archive.find("<f4"), 3, "<U1"));
  CHECK(run(training + "--dataset D.NPZ --validate --predict p.npy --save W.SAFETENSORS").status ==
        0);
  CHECK(load_npy(folder / "p.npy").size() == 3);
  CHECK(load_safetensors(folder / "W.SAFETENSORS").contains("fc1.weight"));
  folder.write("script", "\xEF\xBB\xBFload D.NPZ\r\nsum(y_val * 0) + 42\r\n");
  const Outcome outcome = run("repl script --workers 1");
  CHECK(outcome.out.starts_with("left out names"));
  CHECK(outcome.out.ends_with(" 42\n"));
}

TEST_CASE_FIXTURE(Runs, "the control characters of a name reach no terminal") {
  save_npz(folder / "odd.npz", {{"\x1b[31m\nred", x}});
  folder.write("script", "load odd.npz\nvars\n");
  for (const std::string& arguments :
       {training + "--dataset odd.npz", std::string("repl script --workers 1")}) {
    const Outcome outcome = run(arguments);
    CHECK((outcome.out + outcome.err).find("\\x1b[31m\\x0ared") != std::string::npos);
    CHECK((outcome.out + outcome.err).find('\x1b') == std::string::npos);
  }
}

}  // namespace tutti::test
