// Checks a user's labels, and converts them to class numbers.
#include <algorithm>
#include <cmath>

#include "data/source.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

// Returns the position of the 1 in each row.
Array from_one_hot(const Source& source) {
  const std::int64_t width = source.array.shape()[1];
  Array numbers = zeros<double>({source.array.shape()[0]});
  for (std::int64_t row = 0; double& number : numbers.values<double>()) {
    const auto values = source.array.slice(row, row + 1).astype(DType::f64).values<double>();
    const auto hot = std::ranges::find(values, 1.0);
    if (hot == values.end() || std::ranges::count(values, 0.0) != width - 1) {
      fail(source.name, " is ", describe(source.array), ", but row ", row,
           " is not one-hot; save one class number a row, for example y.argmax(1)");
    }
    number = static_cast<double>(hot - values.begin());
    ++row;
  }
  return numbers;
}

}  // namespace

Labels as_labels(const Source& source, std::int64_t most_classes) {
  const Shape& shape = source.array.shape();
  if (shape.empty() || shape.size() > 2 || source.array.size() == 0) {
    fail(source.name, " is ", describe(source.array),
         ", but labels need one class number a row, or one-hot rows");
  }
  const std::int64_t width = shape.size() == 2 ? shape[1] : 1;
  const Array numbers = width > 1 ? from_one_hot(source) : source.array.astype(DType::f64);
  const auto labels = numbers.values<double>();
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const double label = labels[row];
    if (label < 0 || label >= static_cast<double>(most_classes) || label != std::floor(label)) {
      fail(source.name, " has the label ", label, " in row ", row,
           ", but labels are whole numbers from 0 to ", most_classes - 1);
    }
  }
  return {{source.name, numbers.astype(DType::i64).reshape({shape[0]})},
          std::max(width, static_cast<std::int64_t>(std::ranges::max(labels)) + 1)};
}

}  // namespace tutti::app
