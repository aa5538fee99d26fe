// A mixture-of-experts layer. It is built on all_to_all, so each expert's variables lie on only one
// worker. See docs/large-models.md.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tutti/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// How a mixture routes its rows.
struct MixtureOptions {
  std::int64_t experts = 2;  // The number of experts need not match that of the workers.
  std::int64_t top_k = 1;    // Each row goes to this many experts, or to all if there are fewer.
  double noise = 1;          // In training, the gate's logits get N(0, 1) times noise / experts.
  // If set, an expert takes at most this many times its even share of the rows, and drops the rest.
  std::optional<double> capacity_factor{};
};

// What the layer computes.
struct Mixture {
  Expr output;        // It has the leading axes of x, then those of an expert's answer.
  Expr balance_loss;  // It is 1 if the rows are shared out evenly, and at most `experts`.
  Expr load;          // The number of rows that each expert took, as i64[experts].
};

// Builds one expert, from its branch of the module and the rows that it gets, [n, features].
using Expert = std::function<Expr(const Module& module, const Expr& x)>;

// Sends each row of x, [rows, ..., features], to the experts that a gate scores highest, and sums
// their weighted outputs. The variables are "gate.weight" and "experts.0" onward.
Mixture mixture(const Module& module, const Arg& x, const Expert& expert,
                const MixtureOptions& options = {});

}  // namespace tutti::nn
#pragma GCC visibility pop
