// Work on rows is placed first: by its stage, and by the place that the rows were sent to. A
// variable lies where that work reads it, and other work follows its operands. What is then still
// free, such as an input or an optimizer's state, goes wherever it is needed.
#include "compile/passes/place.hpp"

#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

using Sites = std::unordered_map<const Node*, Placement>;

// Returns whether that changed anything.
bool widen(Sites& sites, const Expr& value, Placement site) {
  const auto [entry, is_new] = sites.try_emplace(&node_of(value), site);
  return std::exchange(entry->second, entry->second.with(site)) != entry->second || is_new;
}

std::optional<Placement> look_up(const Sites& sites, const Expr& value) {
  const auto found = sites.find(&node_of(value));
  return found == sites.end() ? std::nullopt : std::optional(found->second);
}

class Placer {
 public:
  Placer(const Graph& graph, std::span<const Expr> updated, int stages)
      : graph_(graph),
        updated_(updated),
        results_(graph.size() - updated.size()),
        order_(in_order(graph)),
        first_stage_{stages > 1 ? 0 : -1} {}

  PlacedGraph run() {
    for (const Expr& value : order_) place_work_on_rows(value);
    anchor_variables();
    for (const Expr& value : order_) follow_operands(value);
    place_the_rest();
    return insert_moves();
  }

 private:
  // The results of a routing op lie elsewhere than the op.
  std::optional<Placement> site_of(const Expr& value) const {
    const auto place = place_in(value.dims());
    if (!place) return look_up(sites_, value);
    const Placement route = routes_.at(route_of(*place));
    return Placement{route.stage, index_of(*place), route.places};
  }

  std::optional<Placement> site_for_rows(const Expr& value) const {
    const Node& node = node_of(value);
    if (is_routed(value) && !routes(node)) return site_of(value);
    std::optional<Placement> operands;
    for (const Expr& input : node.inputs) {
      const auto site = site_of(input);
      if (node_of(input).level != Level::micro_batch || !site) continue;
      if (site->places > 0 && !routes(node)) return site;
      if (!operands || site->stage < operands->stage) operands = Placement{site->stage};
    }
    if (first_stage_ == Placement{}) return first_stage_;
    const bool has_stage = node.origin.stage >= 0 && !node.inputs.empty() && !only_renames(node);
    if (has_stage) return Placement{node.origin.stage};
    return operands || !routes(node) ? operands : first_stage_;
  }

  void place_work_on_rows(const Expr& value) {
    const Node& node = node_of(value);
    const auto site = node.level == Level::micro_batch ? site_for_rows(value) : std::nullopt;
    if (!site) return;
    sites_[&node] = *site;
    if (const auto* route = node.as<op::Route>()) {
      routes_[route->route] = {site->stage, 0, route->places};
    } else if (routes(node) && sites_.at(&node_of(node.inputs[0])) != *site) {
      fail(node.origin, ": the destinations are chosen in stage ", site_of(node.inputs[0])->stage,
           ", but the rows travel in stage ", site->stage, "; keep an all_to_all within one stage");
    }
  }

  void anchor_variables() {
    Sites readers = sites_;
    for (auto value = order_.rbegin(); value != order_.rend(); ++value) {
      const Node& node = node_of(*value);
      const auto site = look_up(readers, *value);
      if (!site || node.as<op::Collective>()) continue;
      if (node.as<op::Variable>()) sites_[&node] = *site;
      for (const Expr& input : node.inputs) {
        if (!sites_.contains(&node_of(input))) widen(readers, input, *site);
      }
    }
  }

  void follow_operands(const Expr& value) {
    const Node& node = node_of(value);
    if (node.level == Level::micro_batch) return;
    std::optional<Placement> narrowest;
    std::optional<Placement> all;
    bool nested = true;
    for (const Expr& input : node.inputs) {
      const auto site = site_of(input);
      if (!site) continue;
      all = site->with(all.value_or(*site));
      if (!narrowest || narrowest->covers(*site)) narrowest = site;
      nested = nested && site->covers(*narrowest);
    }
    std::optional<Placement> site = nested ? narrowest : all;
    // Every replica has a term of its own for these.
    const bool of_each_replica = node.as<op::Collective>()
                                     ? node_of(node.inputs[0]).level != Level::micro_batch
                                     : node.level == Level::worker;
    if (site && of_each_replica) site = Placement{site->stage};
    if (node.as<op::Collective>() && (!site || site->stage < 0) && first_stage_ != Placement{})
      site = first_stage_;
    if (node.as<op::Collective>() || site) sites_[&node] = site.value_or(Placement{});
  }

  Placement home_of(std::size_t update) const {
    const Expr& variable = updated_[update];
    for (const auto site :
         {site_of(variable), look_up(needed_, variable), site_of(graph_[results_ + update])}) {
      if (site) return *site;
    }
    return {};
  }

  // A variable's next value is needed wherever the variable is, so this goes round.
  void place_the_rest() {
    for (const Expr& result : std::span(graph_).first(results_)) widen(needed_, result, {});
    for (bool changed = true; std::exchange(changed, false);) {
      for (auto value = order_.rbegin(); value != order_.rend(); ++value) {
        const auto site = look_up(sites_.contains(&node_of(*value)) ? sites_ : needed_, *value);
        if (!site) continue;
        for (const Expr& input : node_of(*value).inputs) widen(needed_, input, *site);
      }
      for (std::size_t i = 0; i < updated_.size(); ++i)
        changed = widen(needed_, graph_[results_ + i], home_of(i)) || changed;
    }
    sites_.insert(needed_.begin(), needed_.end());
  }

  Expr brought_to(Placement site, const Expr& value) {
    const Placement from = placement_.site_of(value);
    if (is_routed(value) || from.covers(site)) return value;
    Expr& moved =
        moves_[{node_of(value).serial, index_of(value), site.stage, site.place, site.places}];
    if (is_empty(moved)) {
      moved = make(op::Move{from}, {value});
      placement_.sites[&node_of(moved)] = site;
    }
    return moved;
  }

  PlacedGraph insert_moves() {
    Graph graph = rewrite(graph_, [&](const Expr& old, Exprs inputs) {
      const Placement site = sites_.at(&node_of(old));
      for (Expr& input : inputs) input = brought_to(site, input);
      Exprs results = rebuild(old, std::move(inputs));
      placement_.sites[&node_of(results[0])] = site;
      return results;
    });
    const auto uses = count_uses(graph, in_order(graph));
    for (std::size_t i = 0; i < graph.size(); ++i) {
      Expr& root = graph[i];
      const LocationScope location(node_of(root).origin);
      Placement site = i < results_ ? master_placement : home_of(i - results_);
      if (i < results_ && gathers_into_result(root, uses.at(&node_of(root))))
        site = placement_.site_of(root);
      placement_.roots.push_back(site);
      root = brought_to(site, root);
    }
    placement_.graph = std::move(graph);
    return std::move(placement_);
  }

  const Graph& graph_;
  std::span<const Expr> updated_;
  std::size_t results_;
  Exprs order_;
  Placement first_stage_;
  Sites sites_;
  Sites needed_;
  std::map<Symbol, Placement> routes_;  // The site of each one's first place.
  std::map<std::tuple<std::uint64_t, int, int, int, int>, Expr> moves_;
  PlacedGraph placement_;
};

}  // namespace

Placement PlacedGraph::site_of(const Expr& value) const {
  return look_up(sites, value).value_or(Placement{});
}

PlacedGraph place(const Graph& graph, std::span<const Expr> updated, int stages) {
  return Placer(graph, updated, stages).run();
}

bool gathers_into_result(const Expr& root, int uses) {
  const auto* collect = node_of(root).as<op::Collective>();
  return collect != nullptr && !reduces(collect->reduce) && collect->scope == Level::team &&
         uses == 1;
}

}  // namespace tutti::detail
