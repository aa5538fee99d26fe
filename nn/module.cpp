// A module's tree of variables, and the updates of its statistics. A branch is only a prefix of
// the variables' names. weights.cpp has the rest of Module.
#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "compile/default_updates.hpp"
#include "compile/registry.hpp"
#include "nn/init.hpp"
#include "nn/support.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::nn {

enum class VariableKind { parameter, statistic };

namespace {

using Kind = VariableKind;

const char* noun(Kind kind) { return kind == Kind::parameter ? "parameter" : "statistic"; }

// Mixes the name into the seed, so that a first value does not depend on the order of the layers.
std::uint64_t seed_for(std::uint64_t seed, const std::string& name) {
  std::vector<std::uint64_t> words{seed, seed >> 32};  // seed_seq keeps 32 bits of each.
  for (const unsigned char letter : name) words.push_back(letter);
  std::array<std::uint32_t, 2> halves{};
  std::seed_seq(words.begin(), words.end()).generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32 | halves[1];
}

}  // namespace

struct Module::Tree {
  struct Entry {
    Shared variable;
    Kind kind;
    std::size_t ordinal;      // How many variables were made before this one.
    Expr next{};              // The value that `track` was last given, if any.
    detail::Origin origin{};  // The line of that call.
    Expr output{};            // The marked value that it returned, if any.
  };

  // A member of a public class's nested type would be exported, were it not hidden.
  [[gnu::visibility("hidden")]] Shared make(Kind kind, const std::string& prefix,
                                            std::string_view name, const Shape& shape,
                                            const Initializer& initial, std::source_location where);

  // Returns the entries of a branch, in the order in which they were made. Names with one prefix
  // are neighbours in the map, so the other branches cost nothing.
  std::vector<const Entry*> under(const std::string& prefix) const {
    std::vector<const Entry*> found;
    for (auto at = entries.lower_bound(prefix);
         at != entries.end() && at->first.starts_with(prefix); ++at)
      found.push_back(&at->second);
    std::ranges::sort(found, {}, &Entry::ordinal);
    return found;
  }

  std::vector<Shared> variables(const std::string& prefix, std::optional<Kind> kind) const {
    std::vector<Shared> found;
    for (const Entry* entry : under(prefix)) {
      if (entry->kind == kind.value_or(entry->kind)) found.push_back(entry->variable);
    }
    return found;
  }

  // The nearest branch around the name that was frozen or thawed decides.
  bool is_frozen(const std::string& whole) const {
    const std::string as_branch = whole + '.';  // A single parameter may be frozen too.
    const std::string_view name = as_branch;
    for (std::size_t end = name.size(); !frozen.empty();
         end = name.substr(0, end - 1).rfind('.') + 1) {
      if (const auto found = frozen.find(name.substr(0, end)); found != frozen.end())
        return found->second;
      if (end == 0) break;
    }
    return false;
  }

  std::uint64_t seed;
  std::map<std::string, bool, std::less<>> frozen;  // By prefix.
  std::map<std::string, Entry> entries;             // The key is the variable's whole name.
};

Shared Module::Tree::make(Kind kind, const std::string& prefix, std::string_view name,
                          const Shape& shape, const Initializer& initial,
                          std::source_location where) {
  // The initializer may be the user's code, so the scope is open only for an error.
  const auto reject = [&](const auto&... parts) {
    const LocationScope location("Module", where);
    refuse(parts...);
  };
  if (name.empty()) reject("a ", noun(kind), " needs a name");
  const std::string path = prefix + std::string(name);
  if (const auto found = entries.find(path); found != entries.end()) {
    const Entry& old = found->second;
    if (old.kind != kind) reject(path, " is a ", noun(old.kind), ", not a ", noun(kind));
    const Type made = type_of(old.variable);
    if (const Type wanted = type_of(made.dtype, shape); wanted.dims != made.dims) {
      reject("the ", noun(kind), ' ', path, " was made as ", made, " and is now wanted as ", wanted,
             "; give each layer a branch of its own");
    }
    return old.variable;
  }
  if (!initial) reject("the ", noun(kind), ' ', path, " needs an initializer");
  Entry entry{{}, kind, entries.size()};
  if (const auto* drawing = initial.target<detail::DrawingInitializer>()) {
    const LocationScope location("shared", where);
    detail::byte_count(drawing->dtype, shape);  // It refuses a shape that no array can have.
    entry.variable =
        detail::make_variable(path, type_of(drawing->dtype, shape),
                              detail::Recipe{shape, drawing->with_seed(seed_for(seed, path))});
  } else {
    const Array value = initial(shape, seed_for(seed, path));
    if (value.shape() != shape) {
      reject("the initializer of ", path, " made ", type_of(value.dtype(), value.shape()), ", not ",
             type_of(value.dtype(), shape));
    }
    entry.variable = shared(path, value, where);
  }
  detail::node_of(entry.variable).variable->branch =
      detail::interned(prefix.substr(0, prefix.size() - 1));
  return entries.emplace(path, entry).first->second.variable;
}

Module::Module(std::uint64_t seed) : tree_(new Tree{seed, {}, {}}) {}

Module Module::operator[](std::string_view name) const {
  if (name.empty()) refuse("a branch of a module needs a name");
  Module branch = *this;
  branch.prefix_.append(name).push_back('.');
  return branch;
}

std::string Module::name() const { return prefix_.substr(0, prefix_.size() - 1); }

Shared Module::parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                         std::source_location where) const {
  return tree_->make(Kind::parameter, prefix_, name, shape, initial, where);
}

Shared Module::statistic(std::string_view name, const Shape& shape, const Initializer& initial,
                         std::source_location where) const {
  return tree_->make(Kind::statistic, prefix_, name, shape, initial, where);
}

std::vector<Shared> Module::parameters() const {
  return parameters([](const Shared& /*parameter*/) { return true; });
}

std::vector<Shared> Module::parameters(const std::function<bool(const Shared&)>& wanted) const {
  for (const auto& [branch, is_frozen] : tree_->frozen) {
    const std::string name = branch.substr(0, branch.size() - 1);
    const auto first = tree_->entries.lower_bound(branch);
    const bool exists = tree_->entries.contains(name) ||
                        (first != tree_->entries.end() && first->first.starts_with(branch));
    if (!exists && !branch.empty() && branch.starts_with(prefix_))
      refuse("`freeze` was called on ", name,
             ", which the module lacks; check the name, or call its layers first");
  }
  std::vector<Shared> found = tree_->variables(prefix_, Kind::parameter);
  std::erase_if(found,
                [&](const Shared& each) { return tree_->is_frozen(each.name()) || !wanted(each); });
  return found;
}

void Module::freeze(bool frozen) const {
  std::erase_if(tree_->frozen,
                [&](const auto& branch) { return branch.first.starts_with(prefix_); });
  tree_->frozen[prefix_] = frozen;
}

Module Module::with_new_parameters() const {
  Module copy = evaluation();
  copy.tree_ = std::make_shared<Tree>(*tree_);
  for (const Shared& parameter : parameters()) {
    copy.tree_->entries.at(parameter.name()).variable = detail::make_variable(
        parameter.name(), type_of(parameter), detail::node_of(parameter).variable->initial);
  }
  return copy;
}

std::vector<Shared> Module::statistics() const {
  return tree_->variables(prefix_, Kind::statistic);
}

std::vector<Shared> Module::variables() const { return tree_->variables(prefix_, std::nullopt); }

void Module::track(const Shared& statistic, const Arg& next) const {
  const LocationScope location("track", next);
  const auto found = tree_->entries.find(statistic.name());
  // Copies of a variable share one name object, and no other variable does.
  if (found == tree_->entries.end() || found->second.kind != Kind::statistic ||
      &found->second.variable.name() != &statistic.name()) {
    refuse(statistic.name(), " is not a statistic of this module");
  }
  if (next.value.dtype() != statistic.dtype() || next.value.dims() != statistic.dims()) {
    refuse("the statistic ", statistic.name(), " is ", type_of(statistic),
           ", but its next value is ", type_of(next.value));
  }
  found->second = {statistic, Kind::statistic, found->second.ordinal, next.value,
                   LocationScope::origin()};
}

Expr Module::track(const Shared& statistic, const Arg& output,
                   const std::function<Expr(const Expr&)>& next) const {
  const Expr value = next ? next(statistic) : Expr();  // The user's ops keep their own lines.
  const LocationScope location("track", output);
  if (!next) refuse("it needs a function that gives the next value");
  track(statistic, value);
  return tree_->entries.at(statistic.name()).output =
             detail::marked(output.value, {statistic, next});
}

std::vector<Update> Module::updates(Sync sync) const {
  std::vector<Update> updates;
  for (const Tree::Entry* entry : tree_->under(prefix_)) {
    const auto& [variable, kind, ordinal, next, origin, output] = *entry;
    if (detail::is_empty(next)) continue;
    const LocationScope location(origin);
    const bool averaged = sync == Sync::average;
    Expr value = averaged ? combine(next, Reduce::avg) : next;
    // The mark lets Team::function put in its place the updates of all the layer's calls, in order.
    if (!detail::is_empty(output)) value = detail::marked(value, {variable, {}, output, averaged});
    updates.push_back({variable, value, sync == Sync::local ? Scope::worker : Scope::team});
  }
  return updates;
}

Module Module::evaluation() const {
  Module view = *this;
  view.training_ = false;
  return view;
}

}  // namespace tutti::nn
