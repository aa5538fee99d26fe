// The layers of neural networks. Each is a function that takes a branch of a Module, and makes its
// variables there on first use. Their names, shapes and first values are PyTorch's. See
// docs/models.md.
#pragma once

#include <cstdint>

#include "tutti/nn/module.hpp"
#include "tutti/ops.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// Computes x Wᵀ + b over the last axis. `weight` is [features, inputs].
Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias = true);

// Looks up each index in a table of [count, features], which adds a last axis to `indices`.
Expr embedding(const Module& module, const Arg& indices, std::int64_t count, std::int64_t features,
               DType dtype = DType::f32);

// Applies tutti::dropout in training, and returns x unchanged in evaluation.
Expr dropout(const Module& module, const Arg& x, double probability);

// ---- Images, [N, C, H, W] ----------------------------------------------------------------------

// Applies tutti::conv2d with learnt weights, and adds a bias for each filter.
Expr conv2d(const Module& module, const Arg& images, std::int64_t filters, const Size2& window,
            const ConvOptions& options = {}, bool bias = true);

// These pool each whole image, which gives [N, C].
Expr global_avg_pool2d(const Arg& images);
Expr global_max_pool2d(const Arg& images);

// ---- Normalization -----------------------------------------------------------------------------

// Normalizes each channel of [N, C, ...]. Training uses the batch's statistics, and a function that
// trains through the layer moves the running ones towards them by `momentum`. Evaluation uses the
// running ones.
Expr batch_norm(const Module& module, const Arg& x, double epsilon = 1e-5, double momentum = 0.1);
// Normalizes over the last axis.
Expr layer_norm(const Module& module, const Arg& x, double epsilon = 1e-5);

// ---- Sequences, [steps, N, C], padded at the end with any values -------------------------------

// These return the state after each step, as [steps, N, features]. They start from a state of
// zeros.
Expr rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell = Cell::tanh);
Expr lstm(const Module& module, const Arg& sequences, std::int64_t features);
Expr gru(const Module& module, const Arg& sequences, std::int64_t features);

// Picks each row's state after the last step, or after its first `lengths` steps, as [N, features].
Expr last_state(const Arg& states);
Expr last_state(const Arg& states, const Expr& lengths);

// ---- Attention, [N, steps, C] ------------------------------------------------------------------

// The options of self_attention.
struct AttentionOptions {
  bool causal = false;  // If true, a step attends only to itself and the steps before it.
  double dropout = 0;   // In training, each attention weight is dropped with this probability.
};
// This is PyTorch's MultiheadAttention with batch_first, and with x as query, key and value.
// `heads` must divide C.
Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options = {});

}  // namespace tutti::nn
#pragma GCC visibility pop
