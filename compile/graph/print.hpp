// A graph as text.
#pragma once

#include "compile/graph/node.hpp"

namespace tutti::detail {

struct GraphText {
  std::vector<std::pair<std::string, Origin>> lines;  // One for each op.
  std::vector<std::string> roots;                     // What the lines call them.
};

GraphText graph_text(std::span<const Expr> roots);

}  // namespace tutti::detail
