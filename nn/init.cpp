#include "nn/init.hpp"

#include <cmath>

#include "core/storage.hpp"
#include "device/draw.hpp"
#include "nn/support.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::detail {

Array DrawingInitializer::operator()(const Shape& shape, std::uint64_t seed) const {
  const Array value = uninitialized(dtype, shape);
  draw(with_seed(seed), {data_of(value), bytes_of(value)});
  return value;
}

}  // namespace tutti::detail

namespace tutti::nn {
namespace {

using detail::Distribution;
using detail::DrawingInitializer;

void check_scale(const char* what, double scale) {
  if (!std::isfinite(scale) || scale < 0) refuse(what, " must be finite and >= 0, not ", scale);
}

}  // namespace

Initializer uniform_init(double bound) {
  check_scale("uniform_init: the bound", bound);
  return DrawingInitializer{Distribution::Kind::uniform, bound};
}

Initializer normal_init(double deviation) {
  check_scale("normal_init: the deviation", deviation);
  return DrawingInitializer{Distribution::Kind::normal, deviation};
}

Initializer constant_init(double value) {
  return DrawingInitializer{Distribution::Kind::constant, value};
}

}  // namespace tutti::nn
