// Reading and checking a data set.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options.hpp"

namespace tutti::app {

// At least one row, in shared memory.
struct Split {
  Array x;  // [rows, ...]: u8 for pixels, which are still to be divided by 255, or else f32
  Array y;  // [rows], i64
  std::int64_t size() const { return y.size(); }
};

struct Dataset {
  Split train;
  std::optional<Split> test;  // only for --validate; its samples are of the same type
  std::int64_t classes;
};

Dataset load_dataset(Team& team, const TrainOptions& options);
std::string dataset_names();

}  // namespace tutti::app
