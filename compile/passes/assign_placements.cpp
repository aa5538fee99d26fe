// Placement goes in four steps. Work on rows is placed by its stage, and by the expert that has
// the rows. A variable then goes where that work reads it. Other work follows its operands. What is
// still free after that, such as an input or an optimizer's state, goes wherever it is needed.

#include <map>

#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

using Placed = std::optional<Placement>;  // Empty while it is undecided.

// Makes `placed` cover `other` too. Returns whether that changed it.
bool widen(Placed& placed, Placement other) {
  const Placed before = std::exchange(placed, placed.value_or(other).merged_with(other));
  return before != placed;
}

class Placer {
 public:
  Placer(Graph graph, int stages)
      : graph_(std::move(graph)),
        first_stage_{stages > 1 ? 0 : -1},
        placed_(graph_.size()),
        needed_(graph_.size()) {}

  Graph run() {
    for (NodeId id = 0; id < graph_.size(); ++id) place_work_on_rows(id);
    place_variables();
    for (NodeId id = 0; id < graph_.size(); ++id) follow_operands(id);
    find_needs();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!placed_[id]) placed_[id] = needed_[id];
      graph_.attributes(id).placement = placed_[id].value_or(Placement{});
    }
    return insert_transfers();
  }

 private:
  // Where a value lies. For the results of an op::Dispatch that is not where the op runs.
  Placed location_of(const Expr& value) const {
    const Expert expert = type_of(value).expert;
    if (!expert) return placed_[graph_.id(value)];
    const Placement first = first_experts_.at(expert.route);
    return Placement{first.stage, expert.index, first.experts};
  }

  // Work on rows runs at the expert that has them, or else in the stage that it was written in. A
  // view, a leaf or what follows a gradient has no such stage, and stays with its operands. If they
  // are undecided so is it, unless it is an all-to-all, which must be placed now.
  Placed placement_for_rows(NodeId id) const {
    const Node& node = graph_[id];
    const bool routes = is_all_to_all(node);
    if (node.results[0].expert && !routes) return location_of(graph_.value(id));
    Placed earliest;  // The earliest stage among the operands that have rows.
    for (const Expr& input : node.inputs) {
      const Placed at = location_of(input);
      if (node_of(input).level != Level::micro_batch || !at) continue;
      if (at->experts > 0 && !routes) return at;
      if (!earliest || at->stage < earliest->stage) earliest = Placement{at->stage};
    }
    if (first_stage_.stage < 0) return first_stage_;  // There is no pipeline.
    const int stage = graph_.attributes(id).stage;
    if (stage >= 0 && !node.inputs.empty() && !is_alias(node)) return Placement{stage};
    return earliest || !routes ? earliest : first_stage_;
  }

  void place_work_on_rows(NodeId id) {
    const Node& node = graph_[id];
    if (node.level != Level::micro_batch) return;
    const Placed at = placed_[id] = placement_for_rows(id);
    if (!at || !is_all_to_all(node)) return;
    if (const auto* route = node.as<op::Route>()) {
      first_experts_[route->route] = {at->stage, 0, route->experts};
    } else if (const Placed planned = placed_[graph_.inputs(id)[0]]; planned && planned != at) {
      fail(node.origin, ": the destinations are chosen in stage ", planned->stage,
           ", but the rows travel in stage ", at->stage, "; keep an all_to_all within one stage");
    }
  }

  // A variable must cover all the work on rows that reads it, directly or through other work.
  void place_variables() {
    std::vector<Placed> readers = placed_;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      const Placed at = readers[id];
      if (!at || graph_[id].as<op::Collective>()) continue;
      if (graph_[id].as<op::Variable>()) placed_[id] = at;
      for (const NodeId input : graph_.inputs(id)) {
        if (!placed_[input]) widen(readers[input], *at);
      }
    }
  }

  // If the operands' placements are nested, the narrowest has them all. Otherwise the op runs
  // wherever any of them is.
  void follow_operands(NodeId id) {
    const Node& node = graph_[id];
    if (node.level == Level::micro_batch) return;
    Placed narrowest;
    Placed all;
    bool nested = true;
    for (const Expr& input : node.inputs) {
      const Placed at = location_of(input);
      if (!at) continue;
      widen(all, *at);
      if (!narrowest || narrowest->covers(*at)) narrowest = at;
      nested = nested && at->covers(*narrowest);
    }
    Placed at = nested ? narrowest : all;
    const bool is_collective = node.as<op::Collective>() != nullptr;
    // Every replica has a value or a term of its own for these, so no single one can run them.
    const bool on_each_replica = is_collective ? node_of(node.inputs[0]).level != Level::micro_batch
                                               : node.level == Level::worker;
    if (at && on_each_replica) at = Placement{at->stage};
    // A collective runs among the ranks of one stage.
    if (is_collective && (!at || (at->stage < 0 && first_stage_.stage >= 0))) at = first_stage_;
    if (at) placed_[id] = at;
  }

  // Where an updated variable is held: where it is read or, if it is not, where its value is made.
  Placement placement_of(const GraphOutput& update) const {
    if (const auto id = graph_.find(update.variable); id && (placed_[*id] || needed_[*id]))
      return placed_[*id].value_or(needed_[*id].value_or(Placement{}));
    return location_of(update.value).value_or(Placement{});
  }

  // A variable's next value is needed wherever the variable is, which may make its operands needed
  // in more places, the variable among them. So this repeats until nothing widens.
  void find_needs() {
    for (const GraphOutput& output : graph_.outputs()) {
      if (output.is_result()) widen(needed_[graph_.id(output.value)], {});
    }
    for (bool changed = true; std::exchange(changed, false);) {
      for (NodeId id = graph_.size() - 1; id >= 0; --id) {
        const Placed at = placed_[id] ? placed_[id] : needed_[id];
        if (!at) continue;
        for (const NodeId input : graph_.inputs(id)) widen(needed_[input], *at);
      }
      for (const GraphOutput& output : graph_.outputs()) {
        if (!output.is_result())
          changed |= widen(needed_[graph_.id(output.value)], placement_of(output));
      }
    }
  }

  // `value`, which is computed at `from`, as the ranks of `to` can read it.
  Expr transferred(const Expr& value, Placement from, Placement to) {
    if (is_at_expert(value) || from.covers(to)) return value;
    Expr& copy =
        transfers_[{node_of(value).serial, index_of(value), to.stage, to.expert, to.experts}];
    if (is_empty(copy)) copy = make(op::Transfer{from}, {value});
    return copy;
  }

  Graph insert_transfers() {
    Graph graph = rewrite(graph_, [&](NodeId id, Exprs& inputs) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        inputs[i] = transferred(inputs[i], graph_.attributes(graph_.inputs(id)[i]).placement,
                                graph_.attributes(id).placement);
      }
      return Exprs();
    });
    std::vector<GraphOutput> outputs = graph.outputs();
    for (std::size_t i = 0; GraphOutput & output : outputs) {
      const auto location = LocationScope::overriding(node_of(output.value).origin);
      Attributes attributes = graph.attributes(graph.id(output.value));
      const Placement from = attributes.placement;
      output.placement = !output.is_result()                  ? placement_of(graph_.outputs()[i])
                         : gathers_into_result(graph, output) ? from
                                                              : master_placement;
      attributes.placement = output.placement;
      output.value = transferred(output.value, from, output.placement);
      graph.add({&output.value, 1}, attributes);
      ++i;
    }
    graph.set_outputs(std::move(outputs));
    return graph;
  }

  Graph graph_;
  Placement first_stage_;                      // All ranks, if there is no pipeline.
  std::vector<Placed> placed_;                 // By node: where it runs.
  std::vector<Placed> needed_;                 // By node: where its users run.
  std::map<Symbol, Placement> first_experts_;  // By route: where its expert 0 is.
  std::map<std::tuple<std::uint64_t, int, int, int, int>, Expr> transfers_;
};

}  // namespace

Graph assign_placements(Graph graph, int stages) { return Placer(std::move(graph), stages).run(); }

bool gathers_into_result(const Graph& graph, const GraphOutput& output) {
  const auto* collective = node_of(output.value).as<op::Collective>();
  return output.is_result() && collective != nullptr && !reduces(collective->reduce) &&
         collective->scope == Level::team && graph.uses(graph.id(output.value)) == 1;
}

}  // namespace tutti::detail
