// A model's named variables.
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

#pragma GCC visibility push(default)
namespace tutti::nn {

// How the workers agree on a step.
enum class Sync {
  global,   // the gradient of the whole batch, as one device would compute it
  average,  // each micro-batch's own gradient, averaged by rows, as DDP and Horovod do
  local,    // each worker steps on its own rows; follow with team.all_reduce(parameters)
};

// Of weights that have positions and no names. See docs/data.md.
enum class WeightLayout {
  by_shapes,  // as the matrices that are not square show
  lasagne,    // matrices are [inputs, outputs], and filters are flipped
  pytorch,    // matrices are [outputs, inputs]
};

// Makes a parameter's first value from its shape and a seed.
using Initializer = std::function<Array(const Shape& shape, std::uint64_t seed)>;
Initializer uniform_init(double bound);     // between -bound and bound
Initializer normal_init(double deviation);  // with mean 0
Initializer constant_init(double value);    // for every element

// A tree of named variables. Layers take a branch and make their variables in it on first use, so
// running a model's code twice on one module gives two graphs over the same weights.
// Copies and branches refer to the same tree.
class Module {
 public:
  explicit Module(std::uint64_t seed = 0);  // an empty tree; the seed is for first values

  Module operator[](std::string_view name) const;  // a branch: `net["fc1"]`

  // The variable "<branch>.<name>". Its first value depends on the seed and that name alone.
  Shared parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                   std::source_location where = std::source_location::current()) const;
  std::vector<Shared> parameters() const;  // of this branch, in the order they were made

  // A variable that a layer keeps up by itself, not by gradients, such as a running mean.
  Shared statistic(std::string_view name, const Shape& shape, const Initializer& initial,
                   std::source_location where = std::source_location::current()) const;
  // For layers: gives a statistic its next value, in place of any that was given before.
  void track(const Shared& statistic, const Arg& next) const;
  // Returns `output`, marked so that a function which trains through it also turns the statistic
  // into `next(its value)`. A function with several such outputs applies each in turn.
  Expr track(const Shared& statistic, const Arg& output,
             const std::function<Expr(const Expr&)>& next) const;
  // The updates of this branch's statistics, for a function that should make them without training.
  std::vector<Update> updates(Sync sync = Sync::global) const;
  std::vector<Shared> variables() const;  // parameters and statistics, in the order they were made

  // The same tree for testing: no dropout, and batch norm by its running statistics.
  Module evaluation() const;
  bool training() const { return training_; }  // false for that view and its branches

  // The variables by their names within this branch, in the form that save_npz takes.
  std::map<std::string, Array> weights(Team& team) const;
  // Sets them on every worker. A missing, extra or misshapen array is an Error and changes nothing.
  // Names may be those of a PyTorch model that was wrapped or compiled, or arr_0, arr_1 and so on.
  void set_weights(Team& team, const std::map<std::string, Array>& weights,
                   WeightLayout layout = WeightLayout::by_shapes) const;

 private:
  struct Tree;
  std::shared_ptr<Tree> tree_;
  std::string prefix_;
  bool training_ = true;
};

}  // namespace tutti::nn
#pragma GCC visibility pop
