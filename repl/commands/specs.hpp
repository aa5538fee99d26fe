// A function as it was written.
#pragma once

#include "compile/graph/graph.hpp"
#include "tutti/function.hpp"

namespace tutti::detail::prompt {

// Its outputs, its updates' values, and its `update_if` if it has one.
Exprs roots_of(const FunctionSpec& spec);
// The same function, with the replacements in place.
FunctionSpec without_givens(FunctionSpec spec);

}  // namespace tutti::detail::prompt
