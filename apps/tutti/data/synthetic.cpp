// Data sets that need no files. They are the same for every --seed and on every machine: the
// standard fixes what mt19937_64 gives, though not what its distributions make of it.
#include <random>

#include "data/loaders.hpp"

namespace tutti::app {
namespace {

constexpr std::int64_t classes = 10;

std::int64_t draw_below(std::mt19937_64& engine, std::uint64_t bound) {
  return static_cast<std::int64_t>(engine() % bound);
}

// Noise with unrelated labels: good for timing, and impossible to generalise from.
Split noise(Team& team, std::int64_t count, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  Split split{team.data(DType::u8, {count, 3, 32, 32}), team.data(DType::i64, {count})};
  for (std::uint8_t& pixel : split.x.values<std::uint8_t>()) pixel = draw_below(engine, 256);
  for (std::int64_t& label : split.y.values<std::int64_t>()) label = draw_below(engine, classes);
  return split;
}

// The label is the first token's last digit, so a model has to remember it to the end of the row.
Split sequences(Team& team, std::int64_t count, std::uint64_t seed) {
  constexpr std::int64_t vocabulary = 200, shortest = 5, longest = 10;
  std::mt19937_64 engine(seed);
  Split split{team.data(DType::i64, {count, longest}), team.data(DType::i64, {count})};
  std::int64_t* row = split.x.values<std::int64_t>().data();
  for (std::int64_t& label : split.y.values<std::int64_t>()) {
    const std::int64_t length = shortest + draw_below(engine, longest - shortest + 1);
    for (std::int64_t at = 0; at < longest; ++at)
      row[at] = at < length ? draw_below(engine, vocabulary) : -1;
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
