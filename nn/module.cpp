#include <algorithm>
#include <array>
#include <random>

#include "nn/support.hpp"
#include "tutti/nn.hpp"

namespace tutti::nn {
namespace {

std::uint64_t seed_for(std::uint64_t seed, const std::string& name) {
  std::vector<std::uint64_t> words{seed, seed >> 32};  // seed_seq keeps 32 bits of each.
  for (const unsigned char letter : name) words.push_back(letter);
  std::array<std::uint32_t, 2> halves{};
  std::seed_seq(words.begin(), words.end()).generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32 | halves[1];
}

}  // namespace

struct Module::Tree {
  std::uint64_t seed;
  std::vector<Shared> variables;
};

Module::Module(std::uint64_t seed) : tree_(new Tree{seed, {}}) {}

Module Module::operator[](std::string_view name) const {
  if (name.empty()) refuse("a branch of a module needs a name");
  Module branch = *this;
  branch.prefix_.append(name).push_back('.');
  return branch;
}

Shared Module::parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                         std::source_location where) const {
  const Line line{where};
  if (name.empty()) line.refuse("a parameter needs a name");
  const std::string path = prefix_ + std::string(name);
  std::vector<Shared>& variables = tree_->variables;
  if (const auto old = std::ranges::find(variables, path, &Shared::name); old != variables.end()) {
    if (const Type wanted = type_of(old->dtype(), shape); wanted.dims != old->dims()) {
      line.refuse("the parameter ", path, " was made as ", type_of(*old), " and is now wanted as ",
                  wanted, "; give each layer a branch of its own");
    }
    return *old;
  }
  if (!initial) line.refuse("the parameter ", path, " needs an initializer");
  const Array value = initial(shape, seed_for(tree_->seed, path));
  if (value.shape() != shape) {
    line.refuse("the initializer of ", path, " made ", type_of(value.dtype(), value.shape()),
                ", not ", type_of(value.dtype(), shape));
  }
  return variables.emplace_back(shared(path, value, where));
}

std::vector<Shared> Module::parameters() const {
  std::vector<Shared> mine;
  std::ranges::copy_if(tree_->variables, std::back_inserter(mine), [&](const Shared& variable) {
    return variable.name().starts_with(prefix_);
  });
  return mine;
}

std::map<std::string, Array> Module::weights(Team& team) const {
  const std::vector<Shared> variables = parameters();
  const std::vector<Array> values = team.get(variables);
  std::map<std::string, Array> named;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    named[variables[i].name().substr(prefix_.size())] = values[i];
  }
  return named;
}

void Module::set_weights(Team& team, const std::map<std::string, Array>& weights) const {
  const std::vector<Shared> variables = parameters();
  std::map<std::string, Array> unused = weights;
  std::vector<Array> values;
  for (const Shared& variable : variables) {
    const std::string name = variable.name().substr(prefix_.size());
    const auto entry = unused.extract(name);
    if (!entry) refuse("the weights lack ", name, ", which the model has as ", type_of(variable));
    const Array& value = entry.mapped();
    const Type given = type_of(value.dtype(), value.shape());
    if (given.dims != variable.dims() || is_float(given.dtype) != is_float(variable.dtype())) {
      refuse("the weights have ", name, " as ", given, ", but the model has it as ",
             type_of(variable));
    }
    values.push_back(given.dtype == variable.dtype() ? value : value.astype(variable.dtype()));
  }
  if (!unused.empty()) {
    refuse("the weights have ", unused.begin()->first, ", which the model lacks",
           variables.empty() ? "; it has no parameters until its layers have been called" : "");
  }
  team.broadcast(variables, values);
}

}  // namespace tutti::nn
