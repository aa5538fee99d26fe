// First values for parameters.
#include <cmath>
#include <random>

#include "nn/support.hpp"
#include "tutti/nn.hpp"

namespace tutti::nn {
namespace {

// Fills an array with `draw(generator)`. Each array gets a fresh copy of `draw`.
template <class Draw>
Initializer drawing(const Draw& draw) {
  return [draw](const Shape& shape, std::uint64_t seed) {
    Array result = zeros<float>(shape);
    std::mt19937_64 generator(seed);
    Draw next = draw;
    for (float& element : result.values<float>()) element = static_cast<float>(next(generator));
    return result;
  };
}

void check_scale(const char* what, double scale) {
  if (!std::isfinite(scale) || scale < 0) refuse(what, " must be finite and >= 0, not ", scale);
}

}  // namespace

Initializer uniform_init(double bound) {
  check_scale("uniform_init: the bound", bound);
  return drawing(std::uniform_real_distribution(-bound, bound));
}

Initializer normal_init(double deviation) {
  check_scale("normal_init: the deviation", deviation);
  return drawing([deviation, normal = std::normal_distribution()](auto& generator) mutable {
    return deviation * normal(generator);
  });
}

Initializer constant_init(double value) {
  return drawing([value](auto&) { return value; });
}

}  // namespace tutti::nn
