// The layers of neural networks. Each is a function that takes a branch of a Module, and makes its
// variables there on first use. Their names, shapes and first values are PyTorch's. See
// docs/models.md.
#pragma once

#include <cstdint>
#include <optional>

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

// The same for signals, [N, C, L], and for volumes, [N, C, D, H, W].
Expr conv1d(const Module& module, const Arg& signals, std::int64_t filters, std::int64_t window,
            const Conv1dOptions& options = {}, bool bias = true);
Expr conv3d(const Module& module, const Arg& volumes, std::int64_t filters, const Size3& window,
            const Conv3dOptions& options = {}, bool bias = true);
// And for their transposes.
Expr conv_transpose1d(const Module& module, const Arg& signals, std::int64_t filters,
                      std::int64_t window, const Conv1dOptions& options = {},
                      std::int64_t output_padding = 0, bool bias = true);
Expr conv_transpose2d(const Module& module, const Arg& images, std::int64_t filters,
                      const Size2& window, const ConvOptions& options = {},
                      const Size2& output_padding = 0, bool bias = true);
Expr conv_transpose3d(const Module& module, const Arg& volumes, std::int64_t filters,
                      const Size3& window, const Conv3dOptions& options = {},
                      const Size3& output_padding = 0, bool bias = true);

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
// Divides by the root mean square of the last axis. By default epsilon is that of the dtype.
Expr rms_norm(const Module& module, const Arg& x, std::optional<double> epsilon = {});
// Normalizes each group of the channels of [N, C, ...].
Expr group_norm(const Module& module, const Arg& x, std::int64_t groups, double epsilon = 1e-5);

// ---- Sequences, [steps, N, C], padded at the end with any values -------------------------------

// These return the state after each step, as [steps, N, features]. They start from a state of
// zeros.
Expr rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell = Cell::tanh);
Expr lstm(const Module& module, const Arg& sequences, std::int64_t features);
Expr gru(const Module& module, const Arg& sequences, std::int64_t features);

// With these options there are K = num_layers recurrences, or twice as many if they go both ways.
struct RecurrentOptions {
  std::int64_t num_layers = 1;
  bool bidirectional = false;
  double dropout = 0;  // In training, of the input of each layer but the first.
  Expr lengths{};      // [N]. A row's later steps are padding, whose states are zero.
  Expr h{}, c{};       // The first states, [K, N, features]. Only an LSTM has c.
};
// These return the last layer's states, with those of the two ways side by side, and the final h
// and c of all K.
Recurrent rnn(const Module& module, const Arg& sequences, std::int64_t features, Cell cell,
              const RecurrentOptions& options);
Recurrent lstm(const Module& module, const Arg& sequences, std::int64_t features,
               const RecurrentOptions& options);
Recurrent gru(const Module& module, const Arg& sequences, std::int64_t features,
              const RecurrentOptions& options);

// Picks each row's state after the last step, or after its first `lengths` steps, as [N, features].
Expr last_state(const Arg& states);
Expr last_state(const Arg& states, const Expr& lengths);

// ---- Attention, [N, steps, C] ------------------------------------------------------------------

struct AttentionOptions {
  bool causal = false;      // If true, a step attends only to itself and the steps before it.
  double dropout = 0;       // In training, each attention weight is dropped with this probability.
  Expr key_padding_mask{};  // bool[N, keys]. As in PyTorch, true marks a key that is ignored.
  std::optional<double> rotary_base{};  // If set, queries and keys get rotary positions, from 0.
};
// This is PyTorch's MultiheadAttention with batch_first, and with x as query, key and value.
// `heads` must divide C.
Expr self_attention(const Module& module, const Arg& x, std::int64_t heads,
                    const AttentionOptions& options = {});
// The same with `memory`, [N, keys, any width], as key and value.
Expr cross_attention(const Module& module, const Arg& x, const Expr& memory, std::int64_t heads,
                     const AttentionOptions& options = {});

// Rotary positions for [N, heads, steps, D], as in Llama and GPT-NeoX: features i and i + D / 2
// turn together, by position * base^(-2 i / D). `positions` is [steps], or [N, steps].
Expr rotary_positions(const Arg& x, const Expr& positions, double base = 10'000);

}  // namespace tutti::nn
#pragma GCC visibility pop
