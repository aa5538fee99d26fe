// A mixture of experts, spread over the workers. See docs/large-models.md.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "tutti/nn/module.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// How a mixture routes its rows.
struct MixtureOptions {
  std::int64_t experts = 2;  // any number, on any number of workers
  std::int64_t top_k = 1;    // how many each row goes to, at most all
  double noise = 1;          // in training the gate adds N(0, 1) times noise / experts
  // If set, an expert takes at most this many times its even share of the rows, and drops the rest.
  std::optional<double> capacity_factor{};
};

// What the layer computes.
struct Mixture {
  Expr output;        // with the leading axes of x, then those of an expert's answer
  Expr balance_loss;  // 1 if the rows are shared out evenly, and up to `experts`
  Expr load;          // i64[experts]: the rows that each took
};

// One expert, from its branch of the module and the rows that it gets, [n, features].
using Expert = std::function<Expr(const Module& module, const Expr& x)>;

// Sends each row of x, [rows, ..., features], to the experts that a gate scores highest, and sums
// their weighted outputs. The variables are "gate.weight" and "experts.0" onward.
Mixture mixture(const Module& module, const Arg& x, const Expert& expert,
                const MixtureOptions& options = {});

}  // namespace tutti::nn
#pragma GCC visibility pop
