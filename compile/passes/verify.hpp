// Checks what every pass may take for granted. A pass that breaks a graph is so caught at once,
// and not by a wrong answer several passes later.
#pragma once

#include "compile/passes/pipeline.hpp"

namespace tutti::detail {

using NodeTest = bool (*)(const Node&);

// `graph` is what `pass` made of a graph that had the outputs `before`. Throws an Error that names
// the pass, the op and the rule that it breaks. No node may pass a test of `removed`.
void verify(const Graph& graph, std::span<const GraphOutput> before, Phase phase, const char* pass,
            std::span<const NodeTest> removed = {});

}  // namespace tutti::detail
