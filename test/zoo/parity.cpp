// The first losses of `tutti train` against PyTorch's in float64, which golden.txt holds.
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>

#include "test/apps/command.hpp"
#include "tutti/io.hpp"

using namespace tutti;
using namespace tutti::test;

namespace {

// golden.py makes the same data sets.
void write_data(const Scratch& folder) {
  const auto save = [&](const char* name, const Array& x) {
    Array labels = zeros<std::int64_t>({x.shape()[0]});
    for (int row = 0; std::int64_t& label : labels.values<std::int64_t>()) label = row++ % 10;
    save_npz(folder / name, {{"x", x}, {"y", labels}});
  };
  Array tokens = pattern({40, 10}, 3).astype(DType::i64);
  for (int i = 0; std::int64_t& token : tokens.values<std::int64_t>()) {
    token = i % 10 < 5 + i / 10 % 6 ? token % 200 : -1;
    ++i;
  }
  save("grey.npz", pattern({40, 1, 28, 28}, 3));
  save("colour.npz", pattern({40, 3, 32, 32}, 3));
  save("one_batch.npz", pattern({8, 3, 32, 32}, 3));
  save("tokens.npz", tokens);
}

void check_case(const Command& command, const std::string& line) {
  std::istringstream words(line);
  std::string model, data, optimizer, rate, sync;
  double tolerance = 0;
  words >> model >> data >> optimizer >> rate >> sync >> tolerance;
  const Doubles want{std::istream_iterator<double>(words), {}};
  REQUIRE_MESSAGE(!want.empty(), line);
  std::vector teams = sync == "average" ? std::vector{2} : std::vector{1, 2, 3};
  if (model.starts_with("moe+")) teams.push_back(4);
  std::ranges::replace(model, '+', ' ');
  for (const int workers : teams) {
    std::ostringstream flags;
    flags << "--no-dropout --no-shuffle --batch-size 8 --model " << model << " --dataset " << data
          << ".npz --opt " << optimizer << " --learning-rate " << rate << " --sync " << sync
          << " --steps " << want.size() << " --workers " << workers;
    const Doubles got = command.train(flags.str()).losses;
    REQUIRE(got.size() == want.size());
    for (std::size_t step = 0; step < want.size(); ++step) {
      INFO(flags.str(), ": step ", step + 1);
      CHECK(std::abs(got[step] / want[step] - 1) <=
            (step == 0 ? std::min(tolerance, 3e-5) : tolerance));
    }
  }
}

}  // namespace

TEST_CASE("every model and optimizer gives PyTorch's losses on any number of workers") {
  const Command command;
  write_data(command.folder);
  std::ifstream golden(TUTTI_GOLDEN);
  REQUIRE(golden.is_open());
  for (std::string line; std::getline(golden, line);) {
    if (!line.starts_with('#')) check_case(command, line);
  }
}
