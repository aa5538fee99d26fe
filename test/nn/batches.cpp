// The batches and the progress of a training loop, on arrays of every kind.
#include <numeric>

#include "test/support/checks.hpp"
#include "test/support/scratch.hpp"

namespace tutti::test {

TEST_CASE("an epoch has each row once, and a step's rows depend only on its number") {
  const Array data = zeros<float>({10, 2});
  for (const bool shuffle : {false, true}) {
    nn::Batches batches({data}, {.size = 4, .shuffle = shuffle, .seed = 5});
    REQUIRE(batches.per_epoch() == 3);
    std::vector<std::vector<std::int64_t>> epochs(2);
    for (int step = 0; step < 6; ++step) {
      CHECK(batches.rows_before(step) == std::ssize(epochs[0]) + std::ssize(epochs[1]));
      std::ranges::copy(batches.indices_at(step), std::back_inserter(epochs[step / 3]));
    }
    CHECK((epochs[0] != epochs[1]) == shuffle);
    CHECK(nn::Batches({data}, {4, shuffle, 5}).indices_at(5) ==
          std::vector{epochs[1][8], epochs[1][9]});
    for (const auto& epoch : epochs)
      CHECK(std::ranges::is_permutation(epoch, std::array{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
  }
  CHECK(nn::Batches({data}, {.size = 4, .drop_last = true}).per_epoch() == 2);
  CHECK(nn::Batches({data}, {.size = INT64_MAX}).indices_at(3).size() == 10);
  CHECK_REFUSED(nn::Batches({data, zeros<int>({9})}, {}), "equally many rows");
  CHECK_REFUSED(nn::Batches({data}, {.size = 0}), "at least 1");
  CHECK_REFUSED(nn::Batches({data}, {.size = 11, .drop_last = true}), "leave none");
  CHECK_REFUSED(nn::Batches({data}, {}).at(-1), "from 0");
}

TEST_CASE("a loop reads its batches from a mapped file and from a buffer of the caller's") {
  const Scratch folder;
  std::vector<double> own(1000);
  std::iota(own.begin(), own.end(), 0);
  const Array borrowed = from_memory({-1, 1}, std::span(own));
  save_npy(folder / "x.npy", borrowed);
  const Array mapped = map_npy(folder / "x.npy");
  own[0] = 1000;
  Team team = tutti::fork({.workers = 3});
  const Expr x = input<double>("x", {rows, 1}), y = input<double>("y", {rows, 1});
  const Function f = team.function({.inputs = {x, y}, .outputs = {sum(x + y)}});
  nn::Batches batches({mapped, borrowed}, {.size = 300});
  {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> out(
        std::fopen((folder / "out").c_str(), "w"), std::fclose);
    nn::Progress progress(batches, 8, {.out = out.get()});
    for (int step = 0; step < 8; ++step)
      progress.step_done(f({mapped, borrowed}, {.batch = batches.at(step)})[0].item<double>());
  }
  // An epoch adds 0 to 999 twice, and 1000, in four steps.
  CHECK(contents_of(folder / "out").find("\nepoch 2/2  loss 250000.0000") != std::string::npos);
  resize_file(folder / "x.npy", 100);
  CHECK_REFUSED(f({mapped, borrowed}), "x.npy has shrunk");
  CHECK(f({borrowed, borrowed})[0].item<double>() == 1'001'000);
}

}  // namespace tutti::test
