// Recognises a transpose after it has been fused.
#pragma once

#include "compile/graph/op.hpp"

namespace tutti::detail {

// The input that a value reads with its axes in another order, or -1.
inline int transposed_input(const op::Fused::Value& value) {
  const auto* load = std::get_if<op::Fused::Load>(&value.source);
  if (load == nullptr || load->is_dense) return -1;
  Dims strides = load->strides;
  std::erase(strides, Dim(0));
  const auto is_larger = [](const Dim& later, const Dim& earlier) {
    return earlier.fixed() && (!later.fixed() || *later.fixed() > *earlier.fixed());
  };
  return std::ranges::is_sorted(strides, is_larger) ? -1 : load->input;
}

}  // namespace tutti::detail
