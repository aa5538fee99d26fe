#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "compile/default_updates.hpp"
#include "nn/support.hpp"
#include "tutti/nn/module.hpp"

namespace tutti::nn {

enum class VariableKind { parameter, statistic };

namespace {

using Kind = VariableKind;

const char* noun(Kind kind) { return kind == Kind::parameter ? "parameter" : "statistic"; }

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
    std::optional<Arg> next{};  // what `track` was last given
    Expr output{};              // what it returned, if anything
  };

  // Nested in a public class, it would otherwise be exported.
  [[gnu::visibility("hidden")]] Shared make(Kind kind, const std::string& prefix,
                                            std::string_view name, const Shape& shape,
                                            const Initializer& initial, Line line);

  Entry* find(const std::string& path) {
    const auto found = std::ranges::find_if(
        entries, [&](const Entry& entry) { return entry.variable.name() == path; });
    return found == entries.end() ? nullptr : &*found;
  }

  std::vector<Shared> under(const std::string& prefix, std::optional<Kind> kind) const {
    std::vector<Shared> found;
    for (const Entry& entry : entries) {
      if (entry.variable.name().starts_with(prefix) && entry.kind == kind.value_or(entry.kind))
        found.push_back(entry.variable);
    }
    return found;
  }

  std::uint64_t seed;
  std::vector<Entry> entries;
};

Shared Module::Tree::make(Kind kind, const std::string& prefix, std::string_view name,
                          const Shape& shape, const Initializer& initial, Line line) {
  if (name.empty()) line.refuse("a ", noun(kind), " needs a name");
  const std::string path = prefix + std::string(name);
  if (const Entry* old = find(path)) {
    if (old->kind != kind) line.refuse(path, " is a ", noun(old->kind), ", not a ", noun(kind));
    const Type made = type_of(old->variable);
    if (const Type wanted = type_of(made.dtype, shape); wanted.dims != made.dims) {
      line.refuse("the ", noun(kind), ' ', path, " was made as ", made, " and is now wanted as ",
                  wanted, "; give each layer a branch of its own");
    }
    return old->variable;
  }
  if (!initial) line.refuse("the ", noun(kind), ' ', path, " needs an initializer");
  const Array value = initial(shape, seed_for(seed, path));
  if (value.shape() != shape) {
    line.refuse("the initializer of ", path, " made ", type_of(value.dtype(), value.shape()),
                ", not ", type_of(value.dtype(), shape));
  }
  const Entry entry{shared(path, value, line.where), kind};
  entries.push_back(entry);
  return entries.back().variable;
}

Module::Module(std::uint64_t seed) : tree_(new Tree{seed, {}}) {}

Module Module::operator[](std::string_view name) const {
  if (name.empty()) refuse("a branch of a module needs a name");
  Module branch = *this;
  branch.prefix_.append(name).push_back('.');
  return branch;
}

Shared Module::parameter(std::string_view name, const Shape& shape, const Initializer& initial,
                         std::source_location where) const {
  return tree_->make(Kind::parameter, prefix_, name, shape, initial, {where});
}

Shared Module::statistic(std::string_view name, const Shape& shape, const Initializer& initial,
                         std::source_location where) const {
  return tree_->make(Kind::statistic, prefix_, name, shape, initial, {where});
}

std::vector<Shared> Module::parameters() const { return tree_->under(prefix_, Kind::parameter); }
std::vector<Shared> Module::variables() const { return tree_->under(prefix_, std::nullopt); }

void Module::track(const Shared& statistic, const Arg& next) const {
  const Line line{next.location};
  Tree::Entry* entry = tree_->find(statistic.name());
  // Copies of a variable share one name object, and no other variable does.
  if (entry == nullptr || entry->kind != Kind::statistic ||
      &entry->variable.name() != &statistic.name()) {
    line.refuse("track: ", statistic.name(), " is not a statistic of this module");
  }
  if (next.value.dtype() != statistic.dtype() || next.value.dims() != statistic.dims()) {
    line.refuse("track: the statistic ", statistic.name(), " is ", type_of(statistic),
                ", but its next value is ", type_of(next.value));
  }
  entry->next = next;
  entry->output = {};
}

Expr Module::track(const Shared& statistic, const Arg& output,
                   const std::function<Expr(const Expr&)>& next) const {
  if (!next) Line{output.location}.refuse("track: it needs a function that gives the next value");
  track(statistic, {next(statistic), output.location});
  const detail::LocationScope location("track", output);
  return tree_->find(statistic.name())->output = detail::marked(output.value, {statistic, next});
}

std::vector<Update> Module::updates(Sync sync) const {
  std::vector<Update> updates;
  for (const auto& [variable, kind, next, output] : tree_->entries) {
    if (!next || !variable.name().starts_with(prefix_)) continue;
    const detail::LocationScope location("track", *next);
    const bool averaged = sync == Sync::average;
    Expr value = averaged ? combine(*next, Reduce::avg) : next->value;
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
