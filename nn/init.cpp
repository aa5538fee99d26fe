// Initializers, which make the first values of parameters.
#include <cmath>
#include <numbers>
#include <random>

#include "nn/support.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::nn {
namespace {

// Draws a number in [0, 1) from the engine's top 53 bits. The C++ standard fixes the engine's
// output but not that of its distributions, and a seed should give the same weights everywhere.
double unit(std::mt19937_64& engine) { return static_cast<double>(engine() >> 11) * 0x1p-53; }

// Returns an initializer that sets each element to `draw(engine)`.
template <class Draw>
Initializer drawing(const Draw& draw) {
  return [draw](const Shape& shape, std::uint64_t seed) {
    Array result = zeros<float>(shape);
    std::mt19937_64 engine(seed);
    for (float& element : result.values<float>()) element = static_cast<float>(draw(engine));
    return result;
  };
}

void check_scale(const char* what, double scale) {
  if (!std::isfinite(scale) || scale < 0) refuse(what, " must be finite and >= 0, not ", scale);
}

}  // namespace

Initializer uniform_init(double bound) {
  check_scale("uniform_init: the bound", bound);
  return drawing([bound](auto& engine) { return bound * (2 * unit(engine) - 1); });
}

Initializer normal_init(double deviation) {
  check_scale("normal_init: the deviation", deviation);
  return drawing([deviation](auto& engine) {  // Box and Muller's transform.
    const double radius = std::sqrt(-2 * std::log(1 - unit(engine)));
    return deviation * radius * std::cos(2 * std::numbers::pi * unit(engine));
  });
}

Initializer constant_init(double value) {
  return drawing([value](auto&) { return value; });
}

}  // namespace tutti::nn
