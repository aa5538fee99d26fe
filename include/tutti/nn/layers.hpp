// Layers. Each takes a branch of a module, and makes its variables there on first use.
// Their names, shapes and first values are PyTorch's. See docs/models.md.
#pragma once

#include <cstdint>

#include "tutti/nn/module.hpp"
#include "tutti/ops.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// x Wᵀ + b over the last axis. `weight` is [features, inputs].
Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias = true);

// The rows of a table of `count` by `features`. Adds a last axis to `indices`.
Expr embedding(const Module& module, const Arg& indices, std::int64_t count, std::int64_t features,
               DType dtype = DType::f32);

// In training, the op of this name; in evaluation, x.
Expr dropout(const Module& module, const Arg& x, double probability);

// ---- Images, [N, C, H, W] ----------------------------------------------------------------------

// The op of this name, plus a bias for each filter.
Expr conv2d(const Module& module, const Arg& images, std::int64_t filters, const Size2& window,
            const ConvOptions& options = {}, bool bias = true);

// Over each whole image, to [N, C].
Expr global_avg_pool2d(const Arg& images);
Expr global_max_pool2d(const Arg& images);

// ---- Normalization -----------------------------------------------------------------------------

// Of each channel of [N, C, ...]. Training uses the batch's statistics, and a function that trains
// through it moves the running ones towards them by `momentum`. Evaluation uses the running ones.
Expr batch_norm(const Module& module, const Arg& x, double epsilon = 1e-5, double momentum = 0.1);
// Over the last axis.
Expr layer_norm(const Module& module, const Arg& x, double epsilon = 1e-5);

// ---- Sequences, [steps, N, C], padded at the end with any values -------------------------------

// The state after each step, [steps, N, features], from a state of zeros.
Expr rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell = Cell::tanh);
Expr lstm(const Module& module, const Arg& sequences, std::int64_t features);

// Each row's state after the last step, or after its first `lengths` steps: [N, features].
Expr last_state(const Arg& states);
Expr last_state(const Arg& states, const Expr& lengths);

// ---- Attention, [N, steps, C] ------------------------------------------------------------------

// What a step attends to.
struct AttentionOptions {
  bool causal = false;  // only itself and the steps before it
  double dropout = 0;   // in training, the probability that a weight of attention is dropped
};
// PyTorch's MultiheadAttention with batch_first, on x as query, key and value. `heads` divides C.
Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options = {});

}  // namespace tutti::nn
#pragma GCC visibility pop
