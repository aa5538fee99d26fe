// Runs of `tutti train` that are stopped and resumed.
#pragma once

#include "test/apps/command.hpp"
#include "tutti/tutti.hpp"

namespace tutti::test {

// Dropout, a shuffle, a schedule and an optimizer with state: all that a checkpoint must hold.
inline const std::string training =
    "train --model custom_mlp:1,8,0.2,0.3 --dataset data.npz --batch-size 7 --opt adam "
    "--learning-rate 0.01 --gamma 0.999 --workers 2 ";
inline const std::string resumable = training + "--checkpoint run.ckpt --resume ";

struct Runs : Command {
  // Runs `action` in the background once the first checkpoint exists. $$ is the command's process.
  Outcome run_and(const std::string& action, const std::string& arguments) const {
    return run(
        arguments, {},
        "trap '' XFSZ; (for i in $(seq 6000); do [ -e run.ckpt ] && break; sleep 0.01; done; " +
            action + ") >/dev/null 2>&1 &");
  }
  std::string file(const std::string& name) const { return contents_of(folder / name); }
  std::int64_t steps_saved() const {
    return std::stoll(nn::load_checkpoint(folder / "run.ckpt").notes.at("steps"));
  }

  // Goes on from the checkpoint for a few steps, and compares with a run that never stopped.
  void check_resumes_exactly(const std::string& more = "") const {
    const std::string steps = more + " --steps " + std::to_string(steps_saved() + 8);
    REQUIRE(run(resumable + steps + " --save resumed.npz").status == 0);
    REQUIRE(run(training + steps + " --save whole.npz").status == 0);
    CHECK(file("resumed.npz") == file("whole.npz"));
  }
};

}  // namespace tutti::test
