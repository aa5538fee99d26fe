#include "compile/default_updates.hpp"

#include <map>
#include <unordered_map>

namespace tutti::detail {
namespace {

// Whose rows a value is computed from, and so whose statistics it has.
struct Rows {
  Scope scope = Scope::team;
  bool averaged = false;  // Each micro-batch has its own, which are averaged over the scope.
  auto operator<=>(const Rows&) const = default;
};

Rows rows_of_inputs(const Node& node, Rows rows) {
  if (node.as<op::Global>()) return {};
  if (node.as<op::PerPiece>()) return {rows.scope, true};
  const auto* combine = node.as<op::Combine>();
  if (combine == nullptr) return rows;
  return {combine->scope, combine->reduce != Reduce::gather || !has_rows(node.inputs[0])};
}

// Finds the marked values beneath some roots, as they will be once the givens are in place.
class Search {
 public:
  struct Found {
    std::map<std::uint64_t, const Node*> marks;  // In the order in which they were made.
    // Set if an update or a gradient depends on a mark: the widest rows for which one does.
    std::optional<Rows> trained;
  };

  explicit Search(std::span<const Given> givens) {
    for (const auto& [placeholder, replacement] : givens)
      replacements_[{&node_of(placeholder), index_of(placeholder)}] = &node_of(replacement);
  }

  void from(const Expr& root, Rows rows, bool trains) {
    for (visit(root, rows, trains); !pending_.empty();) {
      const auto [node, own, trained] = pending_.back();
      pending_.pop_back();
      if (node->default_update && node->default_update->next) note(*node, own, trained);
      for (const Expr& input : node->inputs)
        visit(input, rows_of_inputs(*node, own), trained || node->as<op::Grad>());
    }
  }

  std::map<std::uint64_t, Found> by_variable;  // By the variable's Node::serial.

 private:
  using Visit = std::tuple<const Node*, Rows, bool>;

  void visit(const Expr& value, Rows rows, bool trains) {
    const auto given = replacements_.find({&node_of(value), index_of(value)});
    const Visit next{given != replacements_.end() ? given->second : &node_of(value), rows, trains};
    const int bit = 1 << ((rows.scope == Scope::team ? 0 : 4) + 2 * rows.averaged + trains);
    int& seen = seen_[std::get<0>(next)];
    if ((std::exchange(seen, seen | bit) & bit) == 0) pending_.push_back(next);
  }

  void note(const Node& mark, Rows rows, bool trains) {
    Found& found = by_variable[node_of(mark.default_update->variable).serial];
    found.marks[mark.serial] = &mark;
    if (trains) found.trained = std::min(found.trained.value_or(rows), rows);
  }

  std::map<std::pair<const Node*, int>, const Node*> replacements_;
  std::unordered_map<const Node*, int> seen_;  // A bit for each way in which a node was visited.
  std::vector<Visit> pending_;
};

// One update that applies all of a variable's marks in turn, as when a layer is used twice.
Update chained(const Search::Found& found, Rows rows) {
  const Node& first = *found.marks.begin()->second;
  const Shared& variable = first.default_update->variable;
  Expr value = variable;
  for (const auto& [serial, mark] : found.marks) value = mark->default_update->next(value);
  if (!rows.averaged) return {variable, value, rows.scope};
  const LocationScope location(first.origin);
  value = combine(value, Reduce::avg, rows.scope);
  if (rows.scope == Scope::worker) value = where(extent(tutti::rows) > 0, value, variable);
  return {variable, value, rows.scope};
}

// The request that this update is, or null.
const DefaultUpdate* request_in(const Update& update) {
  const DefaultUpdate* note = node_of(update.value).default_update.get();
  const bool asks = note != nullptr && !note->next && same_value(note->variable, update.variable);
  return asks ? note : nullptr;
}

}  // namespace

Expr marked(const Expr& value, DefaultUpdate update) {
  return make_all(op::Identity{}, {value}, nullptr,
                  std::make_shared<DefaultUpdate>(std::move(update)))[0];
}

FunctionSpec with_default_updates(FunctionSpec spec) {
  Search search(spec.givens);
  for (const Output& output : spec.outputs)
    search.from(output.value, {Scope::team, output.reduce.has_value()}, false);
  if (!is_empty(spec.update_if)) search.from(spec.update_if, {}, false);
  for (const Update& update : spec.updates) {
    if (request_in(update) == nullptr) search.from(update.value, {update.scope}, true);
  }

  for (Update& update : spec.updates) {
    const std::uint64_t serial = node_of(update.variable).serial;
    auto found = search.by_variable.extract(serial);
    const DefaultUpdate* request = request_in(update);
    if (request == nullptr) continue;
    if (!found) {
      Search own({});
      own.from(request->fallback, {}, false);
      found = own.by_variable.extract(serial);
    }
    update = chained(found.mapped(), {update.scope, request->averaged});
  }
  for (const auto& [serial, found] : search.by_variable) {
    if (spec.default_updates && found.trained)
      spec.updates.push_back(chained(found, *found.trained));
  }
  spec.default_updates = false;
  return spec;
}

}  // namespace tutti::detail
