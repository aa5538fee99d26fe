// Neural networks: named parameters, layers and optimizers. See docs/training.md.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/team.hpp"

namespace tutti::detail {
class OptimizerState;
}

#pragma GCC visibility push(default)
namespace tutti::nn {

// Makes a parameter's first value from its shape and a seed.
using Initializer = std::function<Array(const Shape& shape, std::uint64_t seed)>;
Initializer uniform_init(double bound);  // between -bound and bound
Initializer normal_init(double deviation);
Initializer constant_init(double value);

// A tree of named variables. Layers take a branch and make their variables in it on first use, so
// running a model's code twice on one module gives two graphs over the same weights.
// Copies and branches refer to the same tree.
class Module {
 public:
  explicit Module(std::uint64_t seed = 0);

  Module operator[](std::string_view name) const;  // a branch: `net["fc1"]`

  // The variable "<branch>.<name>". Its first value depends on the seed and that name alone.
  Shared parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                   std::source_location where = std::source_location::current()) const;
  std::vector<Shared> parameters() const;  // of this branch, in the order they were made

  // The variables by their names within this branch, in the form that save_npz takes.
  std::map<std::string, Array> weights(Team& team) const;
  // Sets them on every worker. A missing, extra or misshapen array is an Error and changes nothing.
  void set_weights(Team& team, const std::map<std::string, Array>& weights) const;

 private:
  struct Tree;
  std::shared_ptr<Tree> tree_;
  std::string prefix_;
};

// x Wᵀ + b over the last axis. `weight` is [features, inputs], and both start as in PyTorch.
Expr linear(const Module& module, const Arg& x, std::int64_t features, bool bias = true);

// How the workers agree on a step.
enum class Sync {
  global,   // the gradient of the whole batch, as one device would compute it
  average,  // each piece's own gradient, averaged by rows, as DDP and Horovod do
  local,    // each worker steps on its own rows; follow with team.all_reduce(parameters)
};

// An update rule and its state. Copies share the state.
class Optimizer {
 public:
  // The updates for one step down the gradient of `loss`. `rate` may be an input of the function.
  std::vector<Update> minimize(const Arg& loss, const std::vector<Shared>& parameters,
                               const Operand& rate, Sync sync = Sync::global) const;
  // The same from gradients that you made, one for each parameter.
  std::vector<Update> apply(const std::vector<Shared>& parameters,
                            const std::vector<Expr>& gradients, const Operand& rate,
                            Scope scope = Scope::team,
                            std::source_location where = std::source_location::current()) const;

 private:
  friend class detail::OptimizerState;
  Optimizer() = default;
  std::shared_ptr<detail::OptimizerState> state_;
};

// PyTorch's rules.
Optimizer sgd();
Optimizer momentum(double decay = 0.9);
Optimizer nesterov(double decay = 0.9);

}  // namespace tutti::nn
#pragma GCC visibility pop
