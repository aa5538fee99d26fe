// A file was understood if training on it gives the very losses that its plainest form gives.
#pragma once

#include "test/apps/command.hpp"
#include "tutti/io.hpp"

namespace tutti::test {

using Arrays = std::map<std::string, Array>;

struct Files : Command {
  const std::string defaults = "--model logreg --workers 1 --steps 2 --no-shuffle ";

  std::vector<double> losses(const std::string& arguments = "") const {
    return train(defaults + arguments).losses;
  }

  // Saves the arrays, and gives the file's name.
  std::string npz(const Arrays& arrays) const {
    save_npz(folder / "given.npz", arrays);
    return "given.npz ";
  }

  void refused(const std::string& arguments, const char* words) const {
    CAPTURE(arguments);
    const Outcome outcome = run("train --dataset data.npz --batch-size 2 " + defaults + arguments);
    CHECK(outcome.status == 1);
    CHECK(outcome.err.c_str() == doctest::Contains(words));
  }
};

// The axes in this order, as by np.transpose.
inline Array permuted(const Array& array, const std::vector<int>& order) {
  Shape shape(order.size());
  Shape steps(order.size(), 1);
  for (std::size_t axis = 0; axis < order.size(); ++axis) {
    shape[axis] = array.shape()[order[axis]];
    for (std::size_t i = order[axis] + 1; i < order.size(); ++i) steps[axis] *= array.shape()[i];
  }
  const Doubles from = doubles(array);
  Array result = zeros<double>(shape);
  for (std::int64_t to = 0; double& value : result.values<double>()) {
    std::int64_t rest = to++, at = 0;
    for (std::size_t axis = order.size(); axis-- > 0; rest /= shape[axis]) {
      at += rest % shape[axis] * steps[axis];
    }
    value = from[at];
  }
  return result.astype(array.dtype());
}

}  // namespace tutti::test
