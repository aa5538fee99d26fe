// A Module holds a model's named variables. Unlike PyTorch's, it has no `forward`: a model is an
// ordinary function that passes branches of a Module to the layers. See docs/training.md.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "tutti/team.hpp"

#pragma GCC visibility push(default)
namespace tutti::nn {

// How the workers agree on a step.
enum class Sync {
  global,   // The gradient is the whole batch's, as one device would compute it.
  average,  // Each micro-batch's own gradient is averaged by rows, as in DDP and Horovod.
  local,    // Each worker steps on its own rows. Follow with team.all_reduce(parameters).
};

// The layout of a file whose weights have positions but no names. See docs/data.md.
enum class WeightLayout {
  by_shapes,  // The matrices that are not square decide it.
  lasagne,    // Matrices are [inputs, outputs], and filters are flipped.
  pytorch,    // Matrices are [outputs, inputs].
};

// How Module::load fits a file to a model. A pattern is a name or a branch, in which * stands for
// anything.
struct LoadOptions {
  // In each of the file's names, the first occurrence of each text is replaced by the other, in
  // order. The patterns see the new names.
  std::vector<std::pair<std::string, std::string>> rename{};
  std::vector<std::string> skip{};  // Entries to leave out, and variables to leave as they are.
  std::vector<std::string> transpose{};  // Matrices that the file has as [inputs, outputs].
  bool strict = true;  // Any other entry or variable that has no partner is an Error.
};

// What Module::load left.
struct LoadReport {
  std::vector<std::string> kept;    // The variables that still have their old values.
  std::vector<std::string> unused;  // The file's entries that no variable took, by their new names.
};
std::ostream& operator<<(std::ostream& out, const LoadReport& report);

// Makes a parameter's first value from its shape and a seed.
using Initializer = std::function<Array(const Shape& shape, std::uint64_t seed)>;
Initializer uniform_init(double bound);     // Draws between -bound and bound.
Initializer normal_init(double deviation);  // Draws with a mean of 0.
Initializer constant_init(double value);    // Gives every element this value.

// A tree of named variables. Layers take a branch and make their variables in it on first use, so
// running a model's code twice on one module gives two graphs over the same weights.
// Copies and branches refer to the same tree.
class Module {
 public:
  explicit Module(std::uint64_t seed = 0);  // Makes an empty tree. The seed is for first values.

  Module operator[](std::string_view name) const;  // Returns a branch, as in `net["fc1"]`.

  std::string name() const;  // Returns that of the branch, such as "blocks.0". The root has none.

  // Returns the variable "<branch>.<name>", and makes it on first use. Its first value depends only
  // on the seed and that name.
  Shared parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                   std::source_location where = std::source_location::current()) const;
  // Returns the parameters of this branch that are not frozen, in the order in which they were
  // made.
  std::vector<Shared> parameters() const;
  std::vector<Shared> parameters(const std::function<bool(const Shared&)>& wanted) const;
  // Leaves this branch out of `parameters`, whenever its layers are called, or takes it in again.
  // Its statistics still follow the batches, unless its layers are given `evaluation()`.
  void freeze(bool frozen = true) const;

  // Does what `parameter` does, for a variable that a layer updates by itself and not by gradients,
  // such as a running mean. PyTorch calls that a buffer.
  Shared statistic(std::string_view name, const Shape& shape, const Initializer& initial,
                   std::source_location where = std::source_location::current()) const;
  // Gives a statistic the next value that `updates` will return, replacing any given before.
  void track(const Shared& statistic, const Arg& next) const;
  // Returns `output`, marked so that a function which trains through it also turns the statistic
  // into `next(its value)`. A function with several such outputs applies each in turn.
  Expr track(const Shared& statistic, const Arg& output,
             const std::function<Expr(const Expr&)>& next) const;
  // Returns the updates of this branch's statistics, for a function that should make them although
  // it does not train.
  std::vector<Update> updates(Sync sync = Sync::global) const;
  // These return this branch's statistics, and its parameters with them, in the order in which they
  // were made.
  std::vector<Shared> statistics() const;
  std::vector<Shared> variables() const;

  // Returns a view of the same tree, under which dropout is off and batch norm uses its running
  // statistics.
  Module evaluation() const;
  bool training() const { return training_; }  // It is false for that view and its branches.

  // Returns the variables' values by their names within this branch, as save_npz takes them.
  std::map<std::string, Array> weights(Team& team) const;
  // Sets them on every worker. A missing, extra or misshapen array is an Error and changes nothing.
  // Names may be those of a PyTorch model that was wrapped or compiled, or arr_0, arr_1 and so on.
  void set_weights(Team& team, const std::map<std::string, Array>& weights,
                   WeightLayout layout = WeightLayout::by_shapes) const;

  // Sets those that a file has, after the changes that the options ask for.
  LoadReport load(Team& team, const std::map<std::string, Array>& weights,
                  const LoadOptions& options = {}) const;

 private:
  friend class WeightAverage;
  // Returns a tree with new parameters. It shares this one's statistics, and what is frozen.
  Module with_new_parameters() const;

  struct Tree;
  std::shared_ptr<Tree> tree_;
  std::string prefix_;
  bool training_ = true;
};

// A running average of a module's parameters, like PyTorch's AveragedModel.
class WeightAverage {
 public:
  // Each step keeps `decay` of the average. Without that, all steps weigh the same. The module's
  // layers must have been called.
  explicit WeightAverage(const Module& net, std::optional<double> decay = {});

  // Returns `step` and the updates that take its new weights into the average. The first step's
  // replace the average.
  std::vector<Update> after(std::vector<Update> step,
                            std::source_location where = std::source_location::current()) const;
  // The averaged model, in evaluation. It shares the statistics, and whatever is frozen.
  const Module& module() const { return averaged_; }
  std::vector<Shared> state() const;  // A checkpoint needs these.

 private:
  std::vector<Shared> parameters_;
  Module averaged_;
  std::vector<Shared> averages_;  // One for each of `parameters_`.
  Shared count_;
  std::optional<double> decay_;
};

}  // namespace tutti::nn
#pragma GCC visibility pop
