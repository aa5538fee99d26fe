// What a variable's first value is drawn from. An element depends only on the distribution and on
// its position, so any number of ranks can draw a value between them, and all get the same one.
#pragma once

#include <cstdint>
#include <tuple>

#include "core/dtype.hpp"

namespace tutti::detail {

struct Distribution {
  enum class Kind : std::uint8_t { zeros, constant, uniform, normal };

  Kind kind = Kind::zeros;
  double scale = 0;  // The constant, the bound on either side of 0, or the standard deviation.
  std::uint64_t seed = 0;
  DType dtype = DType::f32;  // The numbers are drawn in f32, and converted to this.
  static auto fields(auto& s) { return std::tie(s.kind, s.scale, s.seed, s.dtype); }
};

}  // namespace tutti::detail
