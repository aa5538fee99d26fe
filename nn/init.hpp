// The library's own initializers. A module recognises them, and leaves the drawing until a team
// first needs the value. A user's initializer may hold references, so it is called at once.
#pragma once

#include "ir/distribution.hpp"
#include "tutti/array.hpp"

namespace tutti::detail {

struct DrawingInitializer {
  Array operator()(const Shape& shape, std::uint64_t seed) const;

  Distribution with_seed(std::uint64_t seed) const { return {kind, scale, seed, dtype}; }

  Distribution::Kind kind;
  double scale;
  DType dtype = DType::f32;
};

}  // namespace tutti::detail
