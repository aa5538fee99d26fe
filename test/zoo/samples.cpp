// What the models do with dropout, and with names and samples that they cannot take.
#include "test/apps/command.hpp"
#include "tutti/io.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

void check_refused(const Command& command, const std::string& flags, const std::string& words) {
  const Outcome outcome = command.run("train --workers 1 --batch-size 1 --steps 1 " + flags);
  INFO(flags, ": ", outcome.err);
  CHECK(outcome.status > 0);
  CHECK(outcome.err.find(words) != std::string::npos);
}

}  // namespace

TEST_CASE("dropout changes the losses, and by the same on any number of workers") {
  const Command command;
  const std::string flags = "--model custom_mlp:2,8,0.2,0.5 --steps 3 --workers ";
  const Doubles alone = command.train(flags + "1").losses;
  CHECK(near(command.train(flags + "3").losses, alone));
  CHECK(!near(command.train(flags + "1 --no-dropout").losses, alone));
}

TEST_CASE("a custom_mlp that makes no sense is refused") {
  const Command command;
  const std::pair<std::string, std::string> cases[] = {
      {"2,8,0", "four numbers"},        {"2,8,0,0,0", "four numbers"},
      {"-1,8,0,0", "DEPTH must"},       {"2,8.5,0,0", "WIDTH must"},
      {"2,8,nan,0", "DROP_INPUT must"}, {"2,8,0,", "DROP_HIDDEN must"}};
  for (const auto& [numbers, words] : cases) {
    check_refused(command, "--dataset data.npz --model custom_mlp:" + numbers, words);
  }
}

TEST_CASE("a model says which samples it takes") {
  const Command command;
  check_refused(command, "--dataset data.npz --model lasagne_cnn", "at least 16 by 16");
  check_refused(command, "--dataset data.npz --model resnet18", "28 by 28 or 32 by 32");
  const auto with_samples = [&](const Array& x) {
    save_npz(command.folder / "one.npz", {{"x", x}, {"y", array<int>({1}, {1})}});
    return std::string("--dataset one.npz --model ");
  };
  check_refused(command, with_samples(ones<float>({1, 7})) + "lstm", "takes images");
  check_refused(command, with_samples(array<int>({1, 3}, {1, 200, -1})) + "seq_lstm", "200");
  check_refused(command, with_samples(array<int>({1, 3}, {1, -1, 2})) + "seq_lstm", "-1");
}
