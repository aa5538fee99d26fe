// The library's own initializers. A module recognises them, and leaves the drawing until a team
// first needs the value. A user's initializer may hold references, so it is called at once.
#pragma once

#include "ir/distribution.hpp"
#include "tutti/array.hpp"

namespace tutti::detail {

struct DrawingInitializer {
  Array operator()(const Shape& shape, std::uint64_t seed) const;

  Distribution::Kind kind;
  double scale;
};

}  // namespace tutti::detail
