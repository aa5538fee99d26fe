// --stages and --model moe.
#include "test/apps/command.hpp"
#include "tutti/io.hpp"

namespace tutti::test {

TEST_CASE("--stages gives one worker's losses, or says why it cannot") {
  const Command command;
  const std::string training = "--model custom_mlp:3,16,0.1,0.2 --opt momentum --steps 3 ";
  const Doubles want = command.train(training + "--workers 1").losses;
  for (const char* flags : {"--stages 4 --slices 3", "--stages 2 --workers 4 --slices 16"})
    CHECK(near(command.train(training + flags).losses, want));

  const auto refusal = [&](const std::string& flags) {
    return doctest::String(
        command.run("train --dataset data.npz --batch-size 8 " + flags).err.c_str());
  };
  CHECK(refusal(training + "--stages 2 --workers 3") == doctest::Contains("does not divide"));
  CHECK(refusal(training + "--stages 5") == doctest::Contains("at most 4"));
  CHECK(refusal("--model moe --sync local") == doctest::Contains("an expert has only one"));
}

TEST_CASE("moe resumes on other workers and stages, and reports on its experts") {
  const Command command;
  const Array x = pattern({40, 1, 8, 8}, 3);
  save_npz(command.folder / "data.npz",
           {{"x", x}, {"y", command.y}, {"x_val", x}, {"y_val", command.y}});
  const std::string training =
      "--model moe --experts 3 --top-k 2 --aux-weight 0.1 --capacity-factor 1.1 --validate ";
  const Report whole = command.train(training + "--steps 4 --workers 1 --save whole.npz");
  for (const char* key : {"accuracy_top_1", "accuracy_top_2", "accuracy_top_3", "expert_load"})
    CHECK(std::ranges::count(whole.keys, key) == 1);
  CHECK(whole.numbers.at("accuracy_top_2") == whole.numbers.at("accuracy"));

  command.train(training + "--steps 2 --workers 3 --checkpoint run.ckpt");
  command.train(
      training +
      "--steps 4 --workers 4 --stages 2 --checkpoint run.ckpt --resume --save resumed.npz");
  const auto resumed = load_npz(command.folder / "resumed.npz");
  for (const auto& [name, weights] : load_npz(command.folder / "whole.npz"))
    CHECK_MESSAGE(near(doubles(resumed.at(name)), doubles(weights)), name);
}

}  // namespace tutti::test
