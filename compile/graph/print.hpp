// A graph as text, one op a line. It serves `std::cout << expr`, the prompt's `graph` command, and
// the dumps between passes.
#pragma once

#include "compile/graph/graph.hpp"

namespace tutti::detail {

struct GraphText {
  std::string label(const Graph& graph, const Expr& value) const;  // Such as "%3" or "%4.1".

  std::vector<std::string> labels;                    // By node.
  std::vector<std::pair<std::string, Origin>> lines;  // "%1 = exp(%0) : f32[rows]", and its origin.
  std::vector<std::string> outputs;                   // What the lines call each output: "%1".
};

GraphText graph_text(const Graph& graph);

}  // namespace tutti::detail
