// From arrays as people have them to the forms that a Split holds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "datasets.hpp"

namespace tutti::app {

// An array, and what messages call it.
struct Source {
  std::string name;
  Array array;
};

// u8 or f32, and images as [rows, C, H, W]. Without `channels_last`, the shape must tell.
Array as_features(const Source& source, std::optional<bool> channels_last = {});
Array as_tokens(const Source& source);

struct Labels {
  Source numbers;        // i64[rows]
  std::int64_t classes;  // the width if they were one-hot, else the largest and one
};
Labels as_labels(const Source& source, std::int64_t most_classes);

// Copies them to shared memory.
Split share(Team& team, const Source& samples, const Labels& labels);

}  // namespace tutti::app
