// Reading and checking a data set. See docs/data.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options.hpp"

namespace tutti::app {

// At least one row, in shared memory.
struct Split {
  // [rows, ...], and images as [rows, C, H, W]. u8 for pixels, which are still to be divided by
  // 255; i64 for tokens, padded on the right with -1; or else f32.
  Array x;
  Array y;  // [rows], i64. Zeros for test samples that have no labels and are only predicted.
  std::int64_t size() const { return y.size(); }
};

struct Dataset {
  Split train;
  std::optional<Split> test;  // only if wanted; its samples are of the same type
  std::int64_t classes;
  std::optional<Split> unlabelled{};  // for --predict, if --validate must take other rows
};

Dataset load_dataset(Team& team, const TrainOptions& options);
std::string dataset_names();
std::string checksum(const Split& data);  // Of its samples and labels.

}  // namespace tutti::app
