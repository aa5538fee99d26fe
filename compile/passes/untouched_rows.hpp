// For sparse_lookups.cpp: what follows for the rows of a table in which a gradient is zero. It is
// an abstract interpretation of elementwise ops, over signs and "the same as a variable".
#pragma once

#include <span>

#include "compile/graph/node.hpp"

namespace tutti::detail {

// What a value is known to be in the untouched rows.
struct Untouched {
  enum Kind : std::uint8_t { unknown, zero, positive, not_negative, negative, same };
  bool operator==(const Untouched&) const = default;

  Kind kind = unknown;
  const Node* variable = nullptr;  // The one that it is the `same` as.
};

// That of an op::Map or an op::Identity, given those of its operands.
Untouched untouched_result(const Node& node, std::span<const Untouched> in);
bool is_repeated_scalar(const Node& node);

}  // namespace tutti::detail
