// Helpers for the commands that look at a function as it was written, before the compiler's passes.
#pragma once

#include "compile/graph/graph.hpp"
#include "tutti/function.hpp"

namespace tutti::detail::prompt {

// Returns the function's outputs, its updates' values, and its `update_if` if it has one.
Exprs roots_of(const FunctionSpec& spec);
// Returns the same function with its givens applied.
FunctionSpec without_givens(FunctionSpec spec);

}  // namespace tutti::detail::prompt
