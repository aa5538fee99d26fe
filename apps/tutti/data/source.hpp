// Checks the arrays that files hold, and converts them to the forms that a Split holds.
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

// Returns the samples as u8 or f32, with images as [rows, C, H, W]. Without `channels_last`, the
// layout is guessed from the shape.
Array as_features(const Source& source, std::optional<bool> channels_last = {});
Array as_tokens(const Source& source);

struct Labels {
  Source numbers;        // i64[rows]
  std::int64_t classes;  // The width of one-hot labels, or else the largest label plus one.
};
Labels as_labels(const Source& source, std::int64_t most_classes);

Array shared_or_mapped(Team& team, const Array& samples);  // A mapped array stays in its file.
// Checks that samples and labels have equally many rows, and puts both in shared memory.
Split share(Team& team, const Source& samples, const Labels& labels);

}  // namespace tutti::app
