// The commands `inspect` and `grads`, which show values from inside a call. Each makes the function
// again with those values as its outputs, and gives that a dry run.
#include <iomanip>

#include "compile/graph/print.hpp"
#include "compile/ops/build.hpp"
#include "core/table.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/specs.hpp"
#include "repl/language/invocation.hpp"

namespace tutti::detail::prompt {
namespace {

std::vector<Array> values_in(Session& session, const Invocation& call, FunctionSpec spec,
                             const std::vector<Output>& values) {
  CallOptions options = call.options;
  options.outputs.clear();
  for (const Output& value : values) {
    options.outputs.push_back(static_cast<int>(spec.outputs.size()));
    spec.outputs.push_back(value);
  }
  const auto remade = std::make_shared<Callable>(Access::state(session.team), spec);
  remade->draw_as(callable_of(call.function));
  return remade->dry_run(call.arguments, options, {}).outputs;
}

// By node: whether the call computes it as one device would. Any other is needed only under a named
// reduction or a local update, where each micro-batch has a value of its own.
std::vector<bool> find_whole(const Graph& graph, const FunctionSpec& spec) {
  std::vector<bool> whole(graph.size());
  for (const Output& output : spec.outputs) {
    if (!output.reduce) whole[graph.id(output.value)] = true;
  }
  for (const Update& update : spec.updates) {
    if (update.scope == Scope::team) whole[graph.id(update.value)] = true;
  }
  if (!is_empty(spec.update_if)) whole[graph.id(spec.update_if)] = true;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const auto* combine = graph[id].as<op::Combine>();
    const bool parts = graph[id].as<op::PerPiece>() ||
                       (combine != nullptr &&
                        (combine->reduce != Reduce::gather || !has_rows(graph[id].inputs[0])));
    if (!graph[id].as<op::Global>() && (parts || !whole[id])) continue;
    for (const NodeId input : graph.inputs(id)) whole[input] = true;
  }
  return whole;
}

// The gradients that are not differentiated again, as that in a gradient penalty is.
std::vector<NodeId> last_gradients(const Graph& graph) {
  std::vector<bool> is_within(graph.size());
  std::vector<NodeId> found;
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const bool is_gradient = graph[id].as<op::Grad>() != nullptr;
    if (is_gradient && !is_within[id]) found.insert(found.begin(), id);
    for (const NodeId input : graph.inputs(id))
      is_within[input] = is_within[input] || is_within[id] || is_gradient;
  }
  return found;
}

// `name` is one that tutti::named gave, or a number as `graph` shows it.
Expr find_inside(const Graph& graph, const Term& name) {
  if (name.is(Term::Kind::number)) reject(name.span, "write a value's number as %", name.text);
  const GraphText text = graph_text(graph);
  std::vector<std::string> names;
  Exprs found;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* identity = graph[id].as<op::Identity>();
    const bool is_named = identity != nullptr && !identity->label.empty();
    if (is_named) names.push_back(identity->label);
    for (const Expr& result : results_of(graph.value(id))) {
      if ((is_named && identity->label == name_in(name)) ||
          text.label(graph, result) == name_in(name))
        found.push_back(result);
    }
  }
  if (found.size() == 1) return found[0];
  if (found.empty()) {
    reject(name.span, "the function has no value '", name.text, "'",
           suggestion(name.text, names, "; `graph` shows their names and numbers"));
  }
  reject(name.span, "several values have this name; choose one of ",
         map_to_vector(found, [&](const Expr& value) { return text.label(graph, value); }));
}

}  // namespace

void inspect_call(Session& session, const Line& line) {
  const Invocation call(session, line.items[0]);
  const FunctionSpec spec = without_givens(callable_of(call.function).spec());
  const Graph graph(roots_of(spec));
  const std::vector<bool> whole = find_whole(graph, spec);
  const LocationScope location(Origin{session.source, "inspect"});
  std::vector<Output> outputs;
  for (const Term& name : std::span(line.items).subspan(1)) {
    const Expr value = find_inside(graph, name);
    if (is_at_expert(value))
      reject(name.span,
             "this has the rows of one expert, which only its worker can count; inspect what the "
             "experts take, or send back");
    outputs.push_back(whole[graph.id(value)] ? Output(value)
                                             : Output(per_piece(value), Reduce::gather));
  }
  const std::vector<Array> values = values_in(session, call, spec, outputs);
  show(session, values.size() == 1 ? Value{values[0]} : list_of(values));
}

void show_gradients(Session& session, const Line& line) {
  const Invocation call(session, line.items[0]);
  const FunctionSpec spec = without_givens(callable_of(call.function).spec());
  const LocationScope location(Origin{session.source, "grads"});
  const Graph graph(roots_of(spec));
  const std::vector<bool> whole = find_whole(graph, spec);
  Exprs parameters;
  std::vector<Output> figures;  // Four for each.
  for (const NodeId id : last_gradients(graph)) {
    for (const Expr& own : results_of(graph.value(id))) {
      const Expr& of = graph[id].inputs[1 + index_of(own)];
      const Expr gradient = whole[id] ? own : combine(own, Reduce::avg);
      if (!node_of(of).as<op::Variable>()) continue;
      const Expr reached = reach_of(gradient);
      parameters.push_back(of);
      figures.insert(figures.end(),
                     {is_empty(reached) ? full({}, 1, DType::boolean) : reached,
                      sqrt(sum(square(cast(gradient, DType::f64)))), sum(equal(gradient, 0)),
                      sum(logical_not(isfinite(gradient)))});
    }
  }
  if (parameters.empty())
    reject(line.items[0].span, "this function takes the gradient of no variable");
  const std::vector<Array> got = values_in(session, call, spec, figures);
  Table table("llrrr");
  table.add({"", "shape", "norm", "zeros", "NaN or inf"});
  std::vector<std::string> unreached;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const std::string name = typed_form(source_name(parameters[i]));
    if (!got[4 * i].item<bool>()) unreached.push_back(name);
    table.add({name, cat(parameters[i].dims()),
               cat(std::setprecision(4), got[4 * i + 1].item<double>()),
               cat(got[4 * i + 2].item<std::int64_t>()), cat(got[4 * i + 3].item<std::int64_t>())});
  }
  std::cout << table.text();
  if (!unreached.empty())
    std::cout << "the loss does not reach " << join_strings(unreached, ", ") << '\n';
}

}  // namespace tutti::detail::prompt
