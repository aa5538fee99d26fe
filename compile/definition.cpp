#include "compile/definition.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "compile/schedule/rounds.hpp"

namespace tutti::detail {
namespace {

Origin origin_as(const Expr& value, const char* call) {
  return {node_of(value).origin.location, call};
}

bool is_users(Symbol name) {
  return name >= Symbol::first_of_user && name < Symbol::first_of_places;
}

// The dims that a node's results and settings mention.
Dims mentioned_dims(const Node& node) {
  Dims dims;
  for (const ValueType& result : node.results)
    dims.insert(dims.end(), result.dims.begin(), result.dims.end());
  if (const auto* extent = node.as<op::Extent>()) dims.push_back(extent->dim);
  return dims;
}

// The update's value, with the dims that the variable allows.
Expr conform(const Update& update) {
  const LocationScope location(origin_as(update.value, "update"));
  const Dims& declared = update.variable.dims();
  Dims dims = update.value.dims();
  bool fits = update.value.dtype() == update.variable.dtype() && dims.size() == declared.size();
  for (std::size_t axis = 0; fits && axis < dims.size(); ++axis) {
    fits = declared[axis] == rows ? dims[axis] == rows : rows_in(dims[axis]) == 0;
    if (!declared[axis].fixed()) continue;
    fits = fits && (dims[axis] == declared[axis] || !dims[axis].fixed());
    dims[axis] = declared[axis];
  }
  if (!fits) {
    refuse(describe(update.value), " does not fit the variable ", cite(update.variable),
           "; the dtypes must be equal, and only a named axis may change its length");
  }
  return broadcast(update.value, std::move(dims));
}

// Follows the value back as far as the combines over the team, which make all workers agree.
Definition::Updated trace_update(const Expr& value, int variable,
                                 const std::unordered_map<const Node*, int>& places) {
  Definition::Updated update{variable, value.dims(), node_of(value).level == Level::team, {}};
  std::unordered_set<const Node*> seen;
  for (std::vector pending{&node_of(value)}; update.same_on_all && !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node->as<op::Collective>() ||
        (node->as<op::Reduction>() && node->as<op::Reduction>()->scope == Level::team) ||
        !seen.insert(node).second)
      continue;
    if (node->as<op::Variable>()) update.own_reads.push_back(places.at(node));
    for (const Dim dim : mentioned_dims(*node)) {
      for (const Symbol name : symbols_in(dim)) {
        if (is_users(name)) update.own_extents.insert(name);
      }
    }
    if (node->as<op::UserKernel>()) update.same_on_all = false;  // It may go by its rank.
    for (const Expr& input : node->inputs) pending.push_back(&node_of(input));
  }
  return update;
}

void require_equal_extents(const Node& node, Requirements& needs) {
  for (const Dim dim : mentioned_dims(node)) {
    for (const Symbol name : symbols_in(dim)) {
      const bool is_new =
          std::ranges::count(needs.combined, name, &Requirements::Combined::name) == 0;
      if (is_new && name != Symbol::rows) needs.combined.push_back({name, node.origin});
    }
  }
}

void note_requirements(const Node& node, Requirements& needs, std::set<std::string>& seen) {
  for (const Assumption& assumption : node.assumptions) {
    if (!seen.insert(cat(assumption.have, '|', assumption.need, '|', assumption.at_least)).second)
      continue;
    std::string operands;
    for (const Expr& input : node.inputs)
      operands += (operands.empty() ? "" : " and ") + describe(input);
    needs.checks.push_back({assumption, node.origin, std::move(operands)});
  }
  const auto* extent = node.as<op::Extent>();
  const auto* collect = node.as<op::Collective>();
  const bool over_team = collect != nullptr && collect->scope == Level::team;
  const auto* iota = node.as<op::Iota>();
  // Each worker multiplies the team's rows by its own value of any other name.
  const bool counts_team =
      (extent != nullptr && std::ranges::count(symbols_in(extent->dim), Symbol::team_rows) > 0) ||
      (iota != nullptr && iota->rows_before == work::RowsBefore::in_team &&
       rows_in(iota->count) > 0);
  const bool divides = counts_team && extent != nullptr && extent->is_divisor;
  const bool picks =
      over_team && (collect->reduce == Reduce::max || collect->reduce == Reduce::min);
  if ((divides || picks) && !needs.some_rows) needs.some_rows = node.origin;
  if (collect != nullptr && collect->reduce == Reduce::none) needs.one_slice = node.origin;
  const bool adds_up =
      over_team && (collect->reduce == Reduce::sum || collect->reduce == Reduce::prod);
  if (adds_up) needs.distinct_copies = node.origin;
  if (over_team || counts_team) require_equal_extents(node, needs);
}

// Lowering copies a kernel that is needed both for the whole batch and per micro-batch, and equal
// copies have been merged since. Any that are left would step a simulator twice.
void require_one_run_of_each_kernel(const Graph& graph) {
  std::set<std::uint32_t> seen;
  for (const Expr& value : in_order(graph)) {
    const auto* kernel = node_of(value).as<op::UserKernel>();
    if (kernel == nullptr || kernel->ordinal == 0 || seen.insert(kernel->ordinal).second) continue;
    fail(node_of(value).origin,
         ": this kernel would run twice: once on inputs that the whole batch gives, and once on ",
         "those that a micro-batch gives alone; put all its uses under a Reduce or per_piece, or "
         "its "
         "inputs under global");
  }
}

}  // namespace

std::string cite(const Expr& source) {
  const Node& node = node_of(source);
  return cat('\'', title_of(source), "' (", Type{source.dtype(), source.dims()}, ", made at ",
             place_of(node.origin), ')');
}

void require_variable(const Shared& variable) { std::ignore = variable.name(); }

Definition::Definition(const FunctionSpec& spec)
    : inputs_(spec.inputs), guarded_(!is_empty(spec.update_if)) {
  std::unordered_set<const Node*> listed;
  for (const Expr& input : inputs_) {
    if (!node_of(input).as<op::Input>()) {
      fail(describe(input), " is listed as an input, but was not made by tutti::input");
    }
    if (!listed.insert(&node_of(input)).second) fail("the input ", cite(input), " is listed twice");
  }

  std::vector<Level> scopes(spec.outputs.size(), Level::team);
  for (const Output& output : spec.outputs) {
    const LocationScope location(origin_as(output.value, "output"));
    const bool gathers_rows = output.reduce == Reduce::gather && has_rows(output.value);
    const Expr value = gathers_rows ? per_piece(output.value) : output.value;
    graph_.push_back(output.reduce ? combine(value, *output.reduce) : value);
  }
  if (guarded_) {
    if (spec.update_if.dtype() != DType::boolean || rank_of(spec.update_if) != 0) {
      fail("`update_if` must be a bool scalar, not ", describe(spec.update_if));
    }
    graph_.push_back(spec.update_if);
    scopes.push_back(Level::team);
  }
  const std::size_t results = graph_.size();
  std::unordered_map<const Node*, const Update*> updated;
  for (const Update& update : spec.updates) {
    require_variable(update.variable);
    if (const auto [other, is_new] = updated.emplace(&node_of(update.variable), &update); !is_new) {
      fail("the variable ", cite(update.variable), " is updated twice, with ",
           describe(other->second->value), " and with ", describe(update.value), "; merge the two");
    }
    graph_.push_back(conform(update));
    scopes.push_back(update.scope == Scope::team ? Level::team : Level::worker);
  }

  const Graph written = apply_givens(graph_, spec.givens);
  const Stages stages = find_stages(written);
  stages_ = stages.count;
  graph_ = lower(written, scopes, stages);
  const Exprs written_order = in_order(written);
  const Exprs order = in_order(graph_);
  for (const Expr& value : order) {
    if (const auto* route = node_of(value).as<op::Route>())
      routes_.push_back({route->route, replace_rows(node_of(value).inputs[0].dims()[0], 1)});
    if (node_of(value).as<op::Input>() && !listed.contains(&node_of(value))) {
      fail("the function needs the input ", cite(value),
           " but does not list it; add it to `inputs`");
    }
  }
  Exprs all = written_order;
  all.insert(all.end(), order.begin(), order.end());
  find_sources(all);
  check_names(written_order, true);
  check_names(order, false);

  for (std::size_t i = 0; i < graph_.size(); ++i) {
    Expr& value = graph_[i];
    const bool is_output = i < results;
    const LocationScope location(origin_as(value, is_output ? "output" : "update"));
    if (has_rows(value)) {
      value = collect(value, Reduce::gather, is_output ? Level::team : Level::worker);
    } else if (node_of(value).level == Level::micro_batch) {
      refuse(describe(value), " differs from micro-batch to micro-batch; combine it");
    }
  }
  std::unordered_map<const Node*, int> places;
  for (int i = 0; i < std::ssize(variables_); ++i) places[&node_of(variables_[i])] = i;
  for (std::size_t i = 0; i < spec.updates.size(); ++i) {
    const Shared& variable = spec.updates[i].variable;
    const Expr& value = graph_[results + i];
    const auto [place, unread] =
        places.emplace(&node_of(variable), static_cast<int>(variables_.size()));
    if (unread) variables_.push_back(variable);
    updates_.push_back(trace_update(value, place->second, places));
  }
  if (const auto sliced = std::ranges::find_if(variables_, is_sliced);
      stages_ > 1 && sliced != variables_.end()) {
    fail("a pipeline splits its rows over its replicas, so it cannot use ", cite(*sliced),
         ", which is split over the workers; pass those rows as an input");
  }
}

void Definition::find_sources(const Exprs& order) {
  std::unordered_set<const Node*> seen;
  for (const Expr& value : order) {
    if (node_of(value).as<op::Variable>() && seen.insert(&node_of(value)).second)
      variables_.push_back({value});
  }
  read_ = variables_.size();
}

// Every name must get its value from somewhere. Lowering uses `rows` even if nothing is sliced.
void Definition::check_names(const Exprs& order, bool written_by_user) const {
  std::set<Symbol> bound;
  const auto note = [&](const Expr& source) {
    for (const Dim dim : source.dims()) {
      for (const Symbol name : symbols_in(dim)) bound.insert(name);
    }
  };
  std::ranges::for_each(inputs_, note);
  std::ranges::for_each(variables_, note);
  for (const Route& route : routes_) bound.insert(route.name);
  for (const Expr& value : order) {
    for (const Dim dim : mentioned_dims(node_of(value))) {
      for (const Symbol name : symbols_in(dim)) {
        const bool needs_source =
            name >= Symbol::first_of_user || (name == Symbol::rows && written_by_user);
        if (!needs_source || bound.contains(name < Symbol::first_of_places ? name : route_of(name)))
          continue;
        if (name >= Symbol::first_of_places)
          fail(node_of(value).origin,
               ": it counts the rows at a place of an all_to_all, but this function sends none "
               "there");
        fail(node_of(value).origin, ": the extent `", named(name),
             "` has no value in this function; ", "list an input, or use a variable, that has it");
      }
    }
  }
}

Compiled Definition::compile(std::span<const int> outputs, ScheduleOptions options,
                             bool optimize) const {
  Graph graph;
  for (const int output : outputs) graph.push_back(graph_[output]);
  if (outputs.empty()) graph.assign(graph_.begin(), graph_.begin() + output_count());
  const std::size_t results = graph.size() + (guarded_ ? 1 : 0);
  graph.insert(graph.end(), graph_.begin() + output_count(), graph_.end());

  Compiled compiled;
  graph = split_reductions(optimize ? keep_channels_last(graph) : graph);
  if (!routes_.empty()) graph = route_rows(graph);
  std::set<std::string> seen;
  const Exprs order = in_order(graph);
  for (const Expr& value : order) note_requirements(node_of(value), compiled.requirements, seen);
  if (options.several_slices) limit_loops(order);
  for (std::size_t i = 0; i < results; ++i)
    compiled.results.push_back({{graph[i].dtype(), graph[i].dims()}, false});

  if (optimize) {
    graph = rectify_pooling(simplify(graph));
    require_one_run_of_each_kernel(graph);
  }
  if (options.shards_updates) graph = shard_updates(graph, results);
  graph = fuse(graph, optimize);
  for (const Expr& update : std::span(graph).subspan(results))
    compiled.sharded_updates.push_back(is_part(update.dims()));

  const PlacedGraph placement = place_on(graph, options.team, compiled);
  Exprs sources = inputs_;
  sources.insert(sources.end(), variables_.begin(), variables_.end());
  for (int rank = 0; rank < (placement.sites.empty() ? 1 : options.team.size()); ++rank) {
    Schedule& schedule =
        compiled.schedules.emplace_back(make_schedule(placement, results, sources, options, rank));
    schedule.runs_without_rows = compiled.requirements.one_slice.has_value();
    for (const Buffer& buffer : schedule.buffers) {
      if (buffer.kind != BufferKind::result) continue;
      const bool placed = !schedule.steps[buffer.first_step].is<step::Store>();
      compiled.results[buffer.index].from_all_ranks = placed;
    }
  }
  return compiled;
}

PlacedGraph Definition::place_on(const Graph& graph, Mesh team, Compiled& compiled) const {
  compiled.placements.assign(variables_.size(), Placement{});
  if (!is_model_parallel() || team.size() == 1) return {graph};
  Exprs updated;
  for (const Updated& update : updates_) updated.push_back(variables_[update.variable]);
  PlacedGraph placement = place(graph, updated, team.stages);
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Node& variable = node_of(variables_[i]);
    require_equal_extents(variable, compiled.requirements);  // Values pass between any two ranks.
    const auto found = placement.sites.find(&variable);
    compiled.placements[i] =
        found != placement.sites.end() ? std::optional(found->second) : std::nullopt;
  }
  for (std::size_t i = 0; i < updates_.size(); ++i)
    compiled.placements[updates_[i].variable] = placement.roots[compiled.results.size() + i];
  return placement;
}

}  // namespace tutti::detail
