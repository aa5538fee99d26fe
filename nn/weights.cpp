// Module::weights, set_weights and load: a model's variables as named arrays, and back. Arrays
// are matched to variables by name or, if they have no names as in Lasagne's scripts, by position.
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <ostream>

#include "core/ranges.hpp"
#include "core/storage.hpp"
#include "core/text.hpp"
#include "nn/support.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::nn {
namespace {

using Weights = std::map<std::string, Array>;

// Returns `value` in the variable's dtype. Throws Error if its shape or kind of dtype differs.
Array fitted(const Shared& variable, const std::string& name, const Array& value) {
  const Type given = type_of(value.dtype(), value.shape());
  if (given.dims != variable.dims() || is_float(given.dtype) != is_float(variable.dtype()))
    refuse("the weights have ", name, " as ", given, ", but the model has it as ",
           type_of(variable));
  return given.dtype == variable.dtype() ? value : value.astype(variable.dtype());
}

std::string key_at(std::size_t position) { return "arr_" + std::to_string(position); }

Shape shape_of(const Shared& variable) {
  return detail::map_to_vector(variable.dims(), [](const Dim& dim) { return dim.fixed().value(); });
}

Array transposed(const Array& matrix) {
  const std::int64_t height = matrix.shape()[0], width = matrix.shape()[1];
  Array result = detail::uninitialized(matrix.dtype(), {width, height});
  detail::with_any_type(matrix.dtype(), [&]<class T>(T) {
    constexpr std::int64_t band = 16;  // Of rows, so that whole cache lines are written.
    const T* from = matrix.values<T>().data();
    T* to = result.values<T>().data();
    for (std::int64_t top = 0; top < height; top += band) {
      for (std::int64_t j = 0; j < width; ++j) {
        for (std::int64_t i = top; i < std::min(top + band, height); ++i)
          to[j * height + i] = from[i * width + j];
      }
    }
  });
  return result;
}

// Turns each filter by half a circle. Lasagne convolves, whereas conv2d cross-correlates, and the
// two differ by just that turn.
Array flipped(const Array& filters) {
  const std::int64_t area = filters.shape()[2] * filters.shape()[3];
  Array result = filters.astype(DType::f64);
  const auto values = result.values<double>();
  for (auto at = values.begin(); at != values.end(); at += area) std::reverse(at, at + area);
  return result.astype(filters.dtype());
}

// Returns whether the layout is Lasagne's and not PyTorch's. Only matrices that are not square show
// it, so without any, `layout` must say.
bool has_lasagne_layout(const std::vector<Shared>& variables, const Weights& arrays,
                        WeightLayout layout) {
  std::string as_lasagne, as_pytorch;  // The key of a matrix in each layout, if there is one.
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const Array& array = arrays.at(key_at(i));
    const Shape shape = shape_of(variables[i]);
    const bool straight = array.shape() == shape;
    const bool crossed = shape.size() == 2 && array.shape() == Shape{shape[1], shape[0]};
    if (!straight && !crossed) {
      refuse(key_at(i), " is ", type_of(array.dtype(), array.shape()),
             ", but the tensor in that position is ", variables[i].name(), ", ",
             type_of(variables[i]));
    }
    if (shape.size() == 2 && straight != crossed) (crossed ? as_lasagne : as_pytorch) = key_at(i);
  }
  if (!as_lasagne.empty() && !as_pytorch.empty()) {
    refuse(as_lasagne, " is [inputs, outputs], as in Lasagne, but ", as_pytorch,
           " is not; save them under PyTorch's names and in its layout");
  }
  if (as_lasagne.empty() && as_pytorch.empty()) {
    if (layout != WeightLayout::by_shapes) return layout == WeightLayout::lasagne;
    refuse(
        "its matrices are all square, so their layout cannot be told; add --init-layout pytorch ",
        "if they are [outputs, inputs], or --init-layout lasagne if they are [inputs, outputs]",
        " (in C++, a WeightLayout)");
  }
  if (layout == (as_pytorch.empty() ? WeightLayout::pytorch : WeightLayout::lasagne))
    refuse("the shape of ", as_lasagne, as_pytorch,
           " contradicts --init-layout, or the WeightLayout; leave that out");
  return as_pytorch.empty();
}

// Returns whether the arrays are named arr_0, arr_1 and so on, as np.savez names those that it is
// given without keywords.
bool is_positional(const Weights& arrays) {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays.contains(key_at(i))) return false;
  }
  return !arrays.empty();
}

// Returns one such array for each of `net.variables()`, converted to PyTorch's layout. Throws Error
// if they do not fit.
std::vector<Array> match_by_position(const Module& net, const Weights& arrays,
                                     WeightLayout layout) {
  const std::vector<Shared> variables = net.variables();
  if (arrays.size() != variables.size()) {
    refuse("it has ", arrays.size(), " arrays by position, but the model has ", variables.size());
  }
  const bool lasagne = has_lasagne_layout(variables, arrays, layout);
  if (lasagne && !net.statistics().empty()) {
    refuse("Lasagne keeps batch norm in another form; save the weights under PyTorch's names");
  }
  std::vector<Array> values;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Array array = arrays.at(key_at(i));
    if (lasagne && array.shape().size() == 2) array = transposed(array);
    if (lasagne && array.shape().size() == 4) array = flipped(array);
    values.push_back(fitted(variables[i], variables[i].name(), array));
  }
  return values;
}

// Removes the levels that DDP, torch.compile, activation checkpointing and FSDP put into the names
// of whatever they wrap: "module.fc1._orig_mod.weight" becomes "fc1.weight".
std::string unwrapped(std::string_view name) {
  constexpr std::array<std::string_view, 4> wrappers{
      "module.", "_orig_mod.", "_checkpoint_wrapped_module.", "_fsdp_wrapped_module."};
  std::string plain;
  for (std::size_t length = 0; (length = name.find('.') + 1) != 0; name.remove_prefix(length)) {
    if (std::ranges::count(wrappers, name.substr(0, length)) == 0) plain += name.substr(0, length);
  }
  return plain.append(name);
}

// PyTorch's batch norm and its AveragedModel count their updates, which nothing here needs.
bool is_counter(const std::string& name) {
  return ('.' + name).ends_with(".num_batches_tracked") || name == "n_averaged";
}

// Patterns are as for the shell's file names, but only * is special. A branch stands for all in it.
bool matches(const std::string& name, const std::string& pattern) {
  std::string escaped;
  for (const char letter : pattern) escaped += letter == '*' ? "*" : std::string{'\\', letter};
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((escaped + ".*").c_str(), name.c_str(), 0) == 0;
}

bool matches_any(const std::string& name, const std::vector<std::string>& patterns) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& each) { return matches(name, each); });
}

Weights renamed_and_transposed(const Weights& weights, const LoadOptions& options) {
  Weights changed;
  for (const auto& [old_name, array] : weights) {
    std::string name = old_name;
    for (const auto& [from, to] : options.rename) {
      if (const std::size_t at = name.find(from); at != std::string::npos)
        name.replace(at, from.size(), to);
    }
    const bool turns = matches_any(name, options.transpose) && !matches_any(name, options.skip);
    if (turns && array.shape().size() != 2) {
      refuse("`transpose` matches ", name, ", which is ", type_of(array.dtype(), array.shape()),
             " and no matrix; end the pattern with .weight");
    }
    if (!changed.emplace(name, turns ? transposed(array) : array).second)
      refuse("`rename` gives two entries the name ", name, "; one of them is ", old_name);
  }
  // A square matrix would be taken the wrong way round, unnoticed.
  for (const std::string& pattern : options.transpose) {
    if (std::ranges::none_of(changed,
                             [&](const auto& entry) { return matches(entry.first, pattern); }))
      refuse("`transpose` has the pattern ", pattern, ", which no entry matches after `rename`");
  }
  return changed;
}

struct Matched {
  std::vector<Shared> variables;
  std::vector<Array> values;
  LoadReport left;
};

// A variable's name counts from `prefix` characters in. Exact names are matched first, since a
// model may itself have a branch "module". The rest match unwrapped.
Matched match_by_name(const std::vector<Shared>& variables, std::size_t prefix, Weights weights,
                      const LoadOptions& options) {
  Matched matched;
  std::erase_if(weights, [&](const auto& entry) {
    if (!matches_any(entry.first, options.skip) &&
        !matches_any(unwrapped(entry.first), options.skip))
      return false;
    matched.left.unused.push_back(entry.first);
    return true;
  });
  std::vector<Weights::node_type> exact;
  exact.reserve(variables.size());
  for (const Shared& variable : variables)
    exact.push_back(weights.extract(variable.name().substr(prefix)));
  Weights others;
  for (const auto& [name, array] : weights) {
    if (!others.emplace(unwrapped(name), array).second)
      refuse("the weights have ", unwrapped(name), " twice");
  }
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const std::string name = variables[i].name().substr(prefix);
    const auto entry = exact[i] ? std::move(exact[i]) : others.extract(unwrapped(name));
    if (entry) {
      matched.variables.push_back(variables[i]);
      matched.values.push_back(fitted(variables[i], name, entry.mapped()));
    } else if (options.strict && !matches_any(name, options.skip)) {
      refuse("the weights lack ", name, ", which the model has as ", type_of(variables[i]));
    } else {
      matched.left.kept.push_back(name);
    }
  }
  for (const auto& [name, array] : others) {
    if (is_counter(name)) continue;
    if (std::ranges::any_of(variables,
                            [&](const Shared& each) { return each.name().substr(prefix) == name; }))
      refuse("the weights have ", name, " twice");
    if (options.strict || variables.empty()) {
      refuse("the weights have ", name, ", which the model lacks",
             variables.empty() ? "; it has no parameters until its layers have been called" : "");
    }
    matched.left.unused.push_back(name);
  }
  if (matched.variables.empty() && !variables.empty()) {
    refuse("no entry of the weights is loaded: the model's names are like ", matched.left.kept[0],
           matched.left.unused.empty() ? "" : ", and theirs like " + matched.left.unused[0],
           "; see `rename` and `skip`");
  }
  for (const std::string& pattern : options.skip) {
    const auto is_skipped = [&](const std::string& name) {
      return matches(name, pattern) || matches(unwrapped(name), pattern);
    };
    if (std::ranges::none_of(matched.left.kept, is_skipped) &&
        std::ranges::none_of(matched.left.unused, is_skipped))
      refuse("`skip` has the pattern ", pattern,
             ", which no entry matches after `rename`, and no variable");
  }
  std::ranges::sort(matched.left.unused);
  return matched;
}

}  // namespace

Weights Module::weights(Team& team) const {
  const std::vector<Shared> variables = this->variables();
  const std::vector<Array> values = team.get(variables);
  Weights named;
  for (std::size_t i = 0; i < variables.size(); ++i)
    named[variables[i].name().substr(prefix_.size())] = values[i];
  return named;
}

void Module::set_weights(Team& team, const Weights& weights, WeightLayout layout) const {
  const std::vector<Shared> variables = this->variables();
  const bool by_position = is_positional(weights) &&
                           std::ranges::count(variables, prefix_ + "arr_0", &Shared::name) == 0;
  team.broadcast(variables, by_position
                                ? match_by_position(*this, weights, layout)
                                : match_by_name(variables, prefix_.size(), weights, {}).values);
}

LoadReport Module::load(Team& team, const Weights& weights, const LoadOptions& options) const {
  const Matched matched =
      match_by_name(variables(), prefix_.size(), renamed_and_transposed(weights, options), options);
  team.broadcast(matched.variables, matched.values);
  return matched.left;
}

std::ostream& operator<<(std::ostream& out, const LoadReport& report) {
  const auto list = [](const std::vector<std::string>& names) {
    return names.empty() ? "none" : detail::printable(detail::join_strings(names, ", "));
  };
  return out << "variables not loaded: " << list(report.kept)
             << "\nentries not used: " << list(report.unused);
}

}  // namespace tutti::nn
