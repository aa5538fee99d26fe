// Module::weights and Module::set_weights: a model's variables as named arrays, and back.
#include "nn/weights.hpp"

#include <algorithm>
#include <array>

#include "nn/support.hpp"

namespace tutti::nn {
namespace {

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

// Returns `value` in the variable's dtype. Throws Error if its shape or kind of dtype differs.
Array fitted(const Shared& variable, const std::string& name, const Array& value) {
  const Type given = type_of(value.dtype(), value.shape());
  if (given.dims != variable.dims() || is_float(given.dtype) != is_float(variable.dtype()))
    refuse("the weights have ", name, " as ", given, ", but the model has it as ",
           type_of(variable));
  return given.dtype == variable.dtype() ? value : value.astype(variable.dtype());
}

// Returns an array for each variable, whose name counts from `prefix` characters in. Exact names
// are matched first, since a model may itself have a branch "module". The rest match unwrapped.
std::vector<Array> match_by_name(const std::vector<Shared>& variables, std::size_t prefix,
                                 Weights weights) {
  std::vector<Weights::node_type> exact;
  exact.reserve(variables.size());
  for (const Shared& variable : variables)
    exact.push_back(weights.extract(variable.name().substr(prefix)));
  Weights others;
  for (const auto& [name, array] : weights) {
    if (!others.emplace(unwrapped(name), array).second)
      refuse("the weights have ", unwrapped(name), " twice");
  }
  std::vector<Array> values;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const std::string name = variables[i].name().substr(prefix);
    const auto entry = exact[i] ? std::move(exact[i]) : others.extract(unwrapped(name));
    if (!entry)
      refuse("the weights lack ", name, ", which the model has as ", type_of(variables[i]));
    values.push_back(fitted(variables[i], name, entry.mapped()));
  }
  for (const auto& [name, array] : others) {
    if (is_counter(name)) continue;
    if (std::ranges::any_of(variables,
                            [&](const Shared& each) { return each.name().substr(prefix) == name; }))
      refuse("the weights have ", name, " twice");
    refuse("the weights have ", name, ", which the model lacks",
           variables.empty() ? "; it has no parameters until its layers have been called" : "");
  }
  return values;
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
  if (!by_position)
    return team.broadcast(variables, match_by_name(variables, prefix_.size(), weights));
  std::vector<Array> values = match_by_position(*this, weights, layout);
  for (std::size_t i = 0; i < variables.size(); ++i)
    values[i] = fitted(variables[i], variables[i].name(), values[i]);
  team.broadcast(variables, values);
}

}  // namespace tutti::nn
