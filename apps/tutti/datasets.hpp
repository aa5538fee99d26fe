// The data of `tutti train`: --dataset, read, checked and put in shared memory. The readers are in
// data/, and docs/data.md says what they accept.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "options.hpp"

namespace tutti::app {

// The training or the test part of a data set. It has at least one row, and is in shared memory or
// mapped.
struct Split {
  // The samples, as [rows, ...], with images as [rows, C, H, W]. Pixels are u8, and still to be
  // divided by 255. Tokens are i64, padded on the right with -1. Anything else is f32.
  Array x;
  Array y;  // The labels, as i64[rows]. They are zeros for test samples that have none.
  std::int64_t size() const { return y.size(); }
};

struct Dataset {
  Split train;
  std::optional<Split> test;  // Loaded only for --validate or --predict.
  std::int64_t classes;
  std::optional<Split> unlabelled{};  // The rows for --predict, if --validate takes others.
};

bool is_users_own(const TrainOptions& options);  // Whether --dataset is a path, and no name.
Dataset load_dataset(Team& team, const TrainOptions& options);
std::string dataset_names();
std::string checksum(const Split& data);  // A CRC of the samples and labels.

}  // namespace tutti::app
