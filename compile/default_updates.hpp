// Default updates: updates that come with a value, such as those of batch norm's running
// statistics. A layer marks its output with them, and a function that trains through a marked value
// then makes them without being asked. They are spelled out before the function is compiled.
#pragma once

#include <functional>

#include "compile/graph/node.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

struct DefaultUpdate {
  using Next = std::function<Expr(const Expr& old)>;

  Shared variable;
  Next next{};  // Gives the variable's next value from its present one.
  // A mark without `next` is a request. A function lists it among its updates, and it stands for
  // the variable's default updates in that function. If there are none, those under `fallback`
  // serve.
  Expr fallback{};
  bool averaged = false;  // For a request: each micro-batch makes its own update, to be averaged.
};

// `value`, carrying this update.
Expr marked(const Expr& value, DefaultUpdate update);

// The function with all its updates spelled out.
FunctionSpec with_default_updates(FunctionSpec spec);

}  // namespace tutti::detail
