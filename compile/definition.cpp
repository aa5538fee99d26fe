#include "compile/definition.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "compile/ops/build.hpp"
#include "compile/passes/pipeline.hpp"
#include "compile/schedule/in_place.hpp"
#include "compile/schedule/print.hpp"
#include "compile/schedule/rounds.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

// The update's value, with the variable's own extents wherever those are fixed.
Expr conform(const Update& update) {
  const LocationScope location(Origin{node_of(update.value).origin.location, "update"});
  const Dims& declared = update.variable.dims();
  Dims dims = update.value.dims();
  bool fits = update.value.dtype() == update.variable.dtype() && dims.size() == declared.size();
  for (std::size_t axis = 0; fits && axis < dims.size(); ++axis) {
    // A value that has rows in a sum is whole, so it fits a named axis as any other length does.
    const bool is_whole = has_rows_in_formula(dims[axis]) && !declared[axis].fixed();
    fits = declared[axis] == rows ? dims[axis] == rows : rows_in(dims[axis]) == 0 || is_whole;
    if (!declared[axis].fixed()) continue;
    fits = fits && (dims[axis] == declared[axis] || !dims[axis].fixed());
    dims[axis] = declared[axis];
  }
  if (!fits) {
    refuse(
        describe(update.value), " does not fit the variable ", cite(update.variable),
        "; the dtypes must be equal, only a named axis may change its length, and only a sliced ",
        "variable takes `rows` unless they are gathered by combine(x, Reduce::gather)");
  }
  return broadcast(update.value, std::move(dims));
}

// Checks the spec's outputs and updates, and lists them as the outputs of one graph.
std::vector<GraphOutput> outputs_of(const FunctionSpec& spec) {
  std::vector<GraphOutput> outputs;
  for (const Output& output : spec.outputs) {
    const LocationScope location(Origin{node_of(output.value).origin.location, "output"});
    const bool gathers_rows = output.reduce == Reduce::gather && has_rows(output.value);
    const Expr value = gathers_rows ? per_piece(output.value) : output.value;
    outputs.push_back({output.reduce ? combine(value, *output.reduce) : value});
  }
  if (!is_empty(spec.update_if)) {
    if (spec.update_if.dtype() != DType::boolean || rank_of(spec.update_if) != 0)
      fail("`update_if` must be a bool scalar, not ", describe(spec.update_if));
    outputs.push_back({spec.update_if});
  }
  std::unordered_map<const Node*, const Update*> updated;
  for (const Update& update : spec.updates) {
    require_variable(update.variable);
    if (const auto [other, is_new] = updated.emplace(&node_of(update.variable), &update); !is_new) {
      fail("the variable ", cite(update.variable), " is updated twice, with ",
           describe(other->second->value), " and with ", describe(update.value), "; merge the two");
    }
    outputs.push_back({conform(update), update.scope == Scope::team ? Level::team : Level::worker,
                       update.variable});
  }
  return outputs;
}

// Lowering copies a kernel that is needed both for the whole batch and per micro-batch, and
// `simplify` merges the copies that are equal. Any that are left would step a simulator twice.
void require_one_run_of_each_kernel(const Graph& graph) {
  std::set<std::uint32_t> seen;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* kernel = graph[id].as<op::UserKernel>();
    if (kernel == nullptr || kernel->ordinal == 0 || seen.insert(kernel->ordinal).second) continue;
    fail(graph[id].origin,
         ": this kernel would run twice: once on inputs that the whole batch gives, and once on ",
         "those that a micro-batch gives alone; put all its uses under a Reduce or per_piece, or ",
         "its inputs under global");
  }
}

bool sees_split(const Node& node) {
  const auto* combine = node.as<op::Combine>();
  if (combine == nullptr) return node.as<op::PerPiece>() || node.as<op::UserKernel>();
  return combine->reduce != Reduce::gather || combine->scope != Scope::team ||
         !has_rows(node.inputs[0]);
}

}  // namespace

std::string cite(const Expr& source) {
  return cat('\'', source_name(source), "' (", Type{source.dtype(), source.dims()}, ", made at ",
             file_and_line(node_of(source).origin), ')');
}

void require_variable(const Shared& variable) { std::ignore = variable.name(); }

Definition::Definition(const FunctionSpec& spec, bool for_gpus)
    : inputs_(spec.inputs),
      output_count_(static_cast<int>(spec.outputs.size())),
      guarded_(!is_empty(spec.update_if)),
      for_gpus_(for_gpus),
      autocast_(spec.precision == Precision::bf16) {
  if (!autocast_ && spec.precision != Precision::f32) fail("that is not a Precision");
  std::unordered_set<const Node*> listed;
  for (const Expr& input : inputs_) {
    if (!node_of(input).as<op::Input>())
      fail(describe(input), " is listed as an input, but was not made by tutti::input");
    if (!listed.insert(&node_of(input)).second) fail("the input ", cite(input), " is listed twice");
  }
  const Graph written =
      run_passes(Graph(outputs_of(spec)), Phase::prepare, {.givens = spec.givens});
  for (NodeId id = 0; id < written.size(); ++id) {
    ignores_split_ = ignores_split_ && !sees_split(written[id]);
    if (!written[id].as<op::Parameter>()) continue;
    fail(written[id].origin, ": a value from within its step is used outside; return that value ",
         "among the step's outputs instead");
  }
  stages_ = count_stages(written);
  graph_ = run_passes(written, Phase::lower, {.for_gpus = for_gpus, .autocast = autocast_});

  for (NodeId id = 0; id < graph_.size(); ++id) {
    has_lookup_gradients_ |= graph_[id].as<op::ScatterAdd>() != nullptr;
    const Node& node = graph_[id];
    if (const auto* route = node.as<op::Route>())
      routes_.push_back({route->route, without_rows(node.inputs[0].dims()[0])});
    if (node.as<op::Input>() && !listed.contains(&node)) {
      fail("the function needs the input ", cite(graph_.value(id)),
           " but does not list it; add it to `inputs`");
    }
  }
  // Each worker writes its own rows of a sliced variable.
  const auto is_local = [](const Update& u) {
    return u.scope == Scope::worker || is_sliced(u.variable);
  };
  ignores_split_ =
      ignores_split_ && !is_model_parallel() && std::ranges::none_of(spec.updates, is_local);
  find_sources(written, spec);
  find_minibatch(spec);
  check_symbols(written, true);
  check_symbols(graph_, false);
  if (const auto sliced = std::ranges::find_if(variables_, is_sliced);
      stages_ > 1 && sliced != variables_.end()) {
    fail("a pipeline splits its rows over its replicas, so it cannot use ", cite(*sliced),
         ", which is split over the workers; pass those rows as an input");
  }
}

// Lowering may drop a variable that only gives a gradient its shape, and a kernel's gradient may
// bring in another. Both count as read.
void Definition::find_sources(const Graph& written, const FunctionSpec& spec) {
  std::unordered_map<const Node*, int> indices;
  const auto index_for = [&](const Expr& variable) {
    const auto [entry, is_new] = indices.emplace(&node_of(variable), variables_.size());
    if (is_new) variables_.push_back({variable});
    return entry->second;
  };
  for (const Graph* graph : {&written, &std::as_const(graph_)}) {
    for (NodeId id = 0; id < graph->size(); ++id) {
      if ((*graph)[id].as<op::Variable>()) index_for(graph->value(id));
    }
  }
  read_ = variables_.size();
  replication_ = Replication(graph_, variables_);
  for (const GraphOutput& update : std::span(graph_.outputs()).last(spec.updates.size())) {
    updates_.push_back({index_for(update.variable), update.value.dims(),
                        replication_.can_be_equal(updates_.size())});
  }
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (is_sliced(variables_[i])) sliced_.push_back(i);
  }
}

void Definition::find_minibatch(const FunctionSpec& spec) {
  for (const Expr& listed : spec.minibatch) {
    const auto is_it = [&](const Expr& source) { return same_value(source, listed); };
    if (std::ranges::none_of(inputs_, is_it) && std::ranges::none_of(variables_, is_it)) {
      fail("`minibatch` lists ", describe(listed),
           ", which is neither one of the function's `inputs` nor a variable that it uses");
    }
    if (!is_sliced(listed)) {
      fail("`minibatch` lists ", cite(listed), ", which is not sliced; declare `rows` as its ",
           "first axis, or leave it out");
    }
    minibatch_.insert(&node_of(listed));
  }
}

// Every symbol must get its value from an input, a variable or an all_to_all. Lowering uses `rows`
// even if nothing is sliced, so that one is checked only in the graph as it was written.
void Definition::check_symbols(const Graph& graph, bool as_written) const {
  std::set<Symbol> bound;
  const auto note = [&](const Expr& source) {
    for (const Symbol symbol : symbols_in(node_of(source))) bound.insert(symbol);
  };
  std::ranges::for_each(inputs_, note);
  std::ranges::for_each(variables_read(), note);
  for (const Route& route : routes_) bound.insert(route.name);
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (const Symbol symbol : symbols_in(graph[id])) {
      const bool needs_source =
          symbol >= Symbol::first_of_user || (symbol == Symbol::rows && as_written);
      if (!needs_source || bound.contains(family_of(symbol))) continue;
      if (is_ragged(symbol)) {
        fail(graph[id].origin, ": it counts the rows at a place of an all_to_all, but this ",
             "function sends none there");
      }
      fail(graph[id].origin, ": the extent `", dim_of(symbol), "` has no value in this function; ",
           "list an input, or use a variable, that has it");
    }
  }
}

Compiled Definition::compile(std::span<const int> outputs, ScheduleOptions options,
                             bool optimize) const {
  Graph graph = graph_;
  options.for_gpus = for_gpus_;
  if (!outputs.empty()) {
    const std::vector<GraphOutput>& all = graph_.outputs();
    std::vector<GraphOutput> chosen =
        map_to_vector(outputs, [&](const int output) { return all[output]; });
    chosen.insert(chosen.end(), all.begin() + output_count_, all.end());
    graph.set_outputs(std::move(chosen));
  }
  const PassOptions passes{
      .optimize = optimize,
      .for_gpus = for_gpus_,
      .optimizes_for_gpus = optimize && for_gpus_,
      .fuses_for_gpus = optimize && for_gpus_ && is_enabled(FastPath::fusion),
      .autocast = autocast_,
      .has_experts = !routes_.empty(),
      .sparse_lookups = options.sparse_lookups && optimize && !is_model_parallel(),
      .merges_exchanges = optimize && !is_model_parallel(),
      .has_peers = options.has_peers,
      .recomputes = options.recomputes && optimize,
      .keeps_variables = !options.in_place,
      .shards_updates = options.shards_updates,
      .model_parallel = is_model_parallel() && options.team.size() > 1,
      .stages = options.team.stages};
  Compiled compiled;
  graph = run_passes(std::move(graph), Phase::legalize, passes);
  compiled.requirements = Requirements::of(graph);
  for (const GraphOutput& output : graph.outputs()) {
    const Node& node = node_of(output.value);
    if (!node.as<op::ReplaceRows>()) continue;
    const int share = node_of(node.inputs[0]).as<op::Variable>() ? 2 : 8;
    compiled.lookups.push_back({node.inputs[1].dims()[0], *output.value.dims()[0].fixed() / share});
  }
  for (NodeId id = 0; optimize && !for_gpus_ && !options.recomputes && id < graph.size(); ++id)
    compiled.can_recompute |= graph.attributes(id).is_gradient;
  if (options.several_slices) limit_loops(graph);
  graph = run_passes(std::move(graph), Phase::optimize, passes);
  if (optimize) require_one_run_of_each_kernel(graph);

  const std::vector<bool> in_place =
      options.in_place ? find_in_place(graph) : std::vector<bool>(graph.size());
  // Ranks that shard their updates also share out the rows of a table, and the step that updates
  // all of it, with whatever else was fused into that.
  std::vector<bool> updates_table(graph.size());
  for (NodeId id = 0; options.shards_updates && id < graph.size(); ++id) {
    if (!graph[id].as<op::ReplaceRows>()) continue;
    updates_table[id] = true;
    updates_table[graph.inputs(id)[0]] = in_place[graph.inputs(id)[0]];
  }
  for (const GraphOutput& output : graph.outputs()) {
    const Expr& value = output.value;
    if (node_of(value).as<op::ReplaceRows>() && !in_place[graph.id(value)]) {
      options.sparse_lookups = false;  // No device can replace rows in any other way.
      return compile(outputs, options, optimize);
    }
    if (output.is_result()) {
      compiled.results.push_back(
          {{value.dtype(), value.dims()}, gathers_into_result(graph, output)});
    } else {
      compiled.sharded_updates.push_back(is_sharded(value) || updates_table[graph.id(value)]);
      compiled.in_place_updates.push_back(in_place[graph.id(value)]);
      compiled.commits_in_place |= compiled.in_place_updates.back();
    }
  }
  compiled.placements.assign(variables_.size(), Placement{});
  if (passes.model_parallel) find_placements(graph, compiled);

  Exprs sources = inputs_;
  sources.insert(sources.end(), variables_.begin(), variables_.end());
  for (int rank = 0; rank < (passes.model_parallel ? options.team.size() : 1); ++rank) {
    Schedule& schedule =
        compiled.schedules.emplace_back(make_schedule(graph, sources, options, rank));
    schedule.runs_without_rows = compiled.requirements.one_slice.has_value();
    dump(passes.model_parallel ? cat("the schedule of rank ", rank) : "the schedule",
         [&] { return schedule_text(schedule); });
  }
  return compiled;
}

void Definition::find_placements(const Graph& graph, Compiled& compiled) const {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    // A variable may be moved between any two ranks.
    compiled.requirements.require_equal_extents(node_of(variables_[i]));
    const auto id = graph.find(variables_[i]);
    compiled.placements[i] = id ? std::optional(graph.attributes(*id).placement) : std::nullopt;
  }
  for (std::size_t i = 0; i < updates_.size(); ++i) {
    compiled.placements[updates_[i].variable] =
        graph.outputs()[compiled.results.size() + i].placement;
  }
}

}  // namespace tutti::detail
