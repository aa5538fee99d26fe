// Data sets that need no files. They are the same for every --seed and on every machine: the
// standard fixes what mt19937_64 gives, though not what its distributions make of it.
#include <random>

#include "data/loaders.hpp"

namespace tutti::app {
namespace {

constexpr std::int64_t classes = 10;

class Draws {
 public:
  explicit Draws(std::uint64_t seed) : engine_(seed) {}
  std::int64_t below(std::uint64_t bound) { return static_cast<std::int64_t>(engine_() % bound); }

 private:
  std::mt19937_64 engine_;
};

// Noise with unrelated labels: good for timing, and impossible to generalise from.
Split noise(Team& team, std::int64_t count, std::uint64_t seed) {
  Draws draws(seed);
  Split split{team.data(DType::u8, {count, 3, 32, 32}), team.data(DType::i64, {count})};
  for (std::uint8_t& pixel : split.x.values<std::uint8_t>()) pixel = draws.below(256);
  for (std::int64_t& label : split.y.values<std::int64_t>()) label = draws.below(classes);
  return split;
}

// The label is the first token's last digit, so a model has to remember it to the end of the row.
Split sequences(Team& team, std::int64_t count, std::uint64_t seed) {
  constexpr std::int64_t vocabulary = 200, shortest = 5, longest = 10;
  Draws draws(seed);
  Split split{team.data(DType::i64, {count, longest}), team.data(DType::i64, {count})};
  std::int64_t* row = split.x.values<std::int64_t>().data();
  for (std::int64_t& label : split.y.values<std::int64_t>()) {
    const std::int64_t length = shortest + draws.below(longest - shortest + 1);
    for (std::int64_t at = 0; at < longest; ++at)
      row[at] = at < length ? draws.below(vocabulary) : -1;
    label = row[0] % classes;
    row += longest;
  }
  return split;
}

}  // namespace

Dataset synthetic_cifar(Team& team, const TrainOptions& options) {
  Dataset data{noise(team, 4096, 1), {}, classes};
  if (wants_test(options)) data.test = noise(team, 1024, 0);
  return data;
}

Dataset synthetic_tokens(Team& team, const TrainOptions& options) {
  Dataset data{sequences(team, 16384, 1), {}, classes};
  if (wants_test(options)) data.test = sequences(team, 2048, 0);
  return data;
}

}  // namespace tutti::app
