// Layers. Each takes a branch of a module, and makes its variables there on first use.
#pragma once

#include <cstdint>

#include "tutti/nn/module.hpp"
#include "tutti/ops.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// x Wᵀ + b over the last axis. `weight` is [features, inputs], and both start as in PyTorch.
Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias = true);

}  // namespace tutti::nn
#pragma GCC visibility pop
