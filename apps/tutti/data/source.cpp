#include "data/source.hpp"

#include <algorithm>
#include <cmath>

#include "text.hpp"

namespace tutti::app {
namespace {

void require_rows(const Source& source) {
  const Array& x = source.array;
  if (x.shape().size() < 2 || x.size() == 0) {
    fail(source.name, " is ", describe(x), ", but samples need two or more axes, none empty");
  }
}

// Guesses between [rows, C, H, W] and [rows, H, W, C]. Each reading gets a point for having one or
// three channels, and one for square images. A tie is an Error, unless both readings are the same.
bool has_channels_last(const Source& source) {
  const Shape& shape = source.array.shape();
  const auto points = [](std::int64_t channels, std::int64_t height, std::int64_t width) {
    return int{channels == 1 || channels == 3} + int{height == width};
  };
  const int first = points(shape[1], shape[2], shape[3]);
  const int last = points(shape[3], shape[1], shape[2]);
  if (first == last && source.array.size() != shape[0]) {
    fail(source.name, " is ", describe(source.array), ", whose channels could be first or last; ",
         "say which by passing channels_last=True or channels_last=False to np.savez, ",
         "or by a channels_last.npy in a folder of npy files");
  }
  return last > first;
}

template <class T>
Array move_channels_first(const Array& images) {
  const Shape& shape = images.shape();
  const std::int64_t pixels = shape[1] * shape[2];
  const std::int64_t channels = shape[3];
  Array result = zeros<T>({shape[0], channels, shape[1], shape[2]});
  const T* from = images.values<T>().data();
  T* to = result.values<T>().data();
  for (std::int64_t row = 0; row < shape[0]; ++row, from += pixels * channels) {
    for (std::int64_t channel = 0; channel < channels; ++channel) {
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
        *to++ = from[pixel * channels + channel];
    }
  }
  return result;
}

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

Array as_features(const Source& source, std::optional<bool> channels_last) {
  require_rows(source);
  Array x = source.array;
  if (x.dtype() == DType::i32 || x.dtype() == DType::i64) {
    fail(source.name, " is ", describe(x), ", which could be pixels, numbers or tokens; ",
         "save pixels as uint8 and numbers as float32, or give tokens to seq_lstm");
  }
  if (x.dtype() != DType::u8 && x.dtype() != DType::f32) x = x.astype(DType::f32);
  const Shape& shape = source.array.shape();
  if (shape.size() == 3) return x.reshape({shape[0], 1, shape[1], shape[2]});
  if (shape.size() != 4 || !(channels_last ? *channels_last : has_channels_last(source))) return x;
  return x.dtype() == DType::u8 ? move_channels_first<std::uint8_t>(x)
                                : move_channels_first<float>(x);
}

Array as_tokens(const Source& source) {
  require_rows(source);
  const Array& x = source.array;
  if (x.shape().size() != 2 ||
      (x.dtype() != DType::u8 && x.dtype() != DType::i32 && x.dtype() != DType::i64)) {
    fail(source.name, " is ", describe(x),
         ", but this model takes tokens; save them as integers of shape [rows, length]");
  }
  Array result = x.dtype() == DType::i64 ? x : x.astype(DType::i64);
  const auto tokens = result.values<std::int64_t>();
  const auto length = static_cast<std::size_t>(x.shape()[1]);
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const bool after_padding = at % length != 0 && tokens[at - 1] == -1;
    if (after_padding ? tokens[at] != -1 : tokens[at] < -1) {
      fail(source.name, " has the token ", tokens[at], after_padding ? " after padding" : "",
           " in row ", at / length, "; number tokens from 0, and pad rows on the right with -1");
    }
  }
  return result;
}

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

Array shared_or_mapped(Team& team, const Array& samples) {
  return samples.is_shared() || samples.is_mapped() ? samples : team.data(samples);
}

Split share(Team& team, const Source& samples, const Labels& labels) {
  const std::int64_t count = samples.array.shape()[0];
  const auto& [name, y] = labels.numbers;
  if (count != y.size()) fail(samples.name, " has ", count, " rows, but ", name, " has ", y.size());
  return {shared_or_mapped(team, samples.array), team.data(y)};
}

}  // namespace tutti::app
