// What every file of nn needs in order to check its arguments.
//
// nn's functions are made of public ops. Each opens a LocationScope on its caller's line, so that
// those ops, and the errors of `refuse`, cite the user's program and not these files. The outermost
// scope wins, so none may be open while a user's callback runs: its ops must keep their own lines.
#pragma once

#include "compile/graph/origin.hpp"
#include "core/dtype.hpp"

namespace tutti::nn {

using detail::is_float;
using detail::LocationScope;
using detail::refuse;

inline Type type_of(const Expr& value) { return {value.dtype(), value.dims()}; }
inline Type type_of(DType dtype, const Shape& shape) {
  return {dtype, {shape.begin(), shape.end()}};
}

}  // namespace tutti::nn
