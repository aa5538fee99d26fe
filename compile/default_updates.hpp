// Updates that come with a value, such as those of batch norm's running statistics. A function that
// trains through the value makes them without being asked.
#pragma once

#include <functional>

#include "compile/graph/node.hpp"
#include "tutti/function.hpp"

namespace tutti::detail {

struct DefaultUpdate {
  using Next = std::function<Expr(const Expr& old)>;

  Shared variable;
  Next next{};  // From the variable's value to its next one.
  // In place of `next`, in an update that a function lists by itself: a marked value, whose default
  // updates it stands for if the function has no others for this variable.
  Expr fallback{};
  bool averaged = false;  // Of such an update: each micro-batch makes its own.
};

Expr marked(const Expr& value, DefaultUpdate update);

// The function with all its updates spelled out.
FunctionSpec with_default_updates(FunctionSpec spec);

}  // namespace tutti::detail
