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
                             const Exprs& values) {
  CallOptions options = call.options;
  options.outputs.clear();
  for (const Expr& value : values) {
    options.outputs.push_back(static_cast<int>(spec.outputs.size()));
    spec.outputs.emplace_back(value);
  }
  const auto remade = std::make_shared<Callable>(Access::state(session.team), spec);
  remade->draw_as(callable_of(call.function));
  return remade->dry_run(call.arguments, options, {}).outputs;
}

// `name` is one that tutti::named gave, or a number as `graph` shows it.
Expr find_inside(const Graph& graph, const Term& name) {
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
  const auto values = values_in(
      session, call, spec, map_to_vector(std::span(line.items).subspan(1), [&](const Term& name) {
        return find_inside(graph, name);
      }));
  show(session, values.size() == 1 ? Value{values[0]} : list_of(values));
}

void show_gradients(Session& session, const Line& line) {
  const Invocation call(session, line.items[0]);
  const FunctionSpec spec = without_givens(callable_of(call.function).spec());
  const LocationScope location(Origin{session.source, "grads"});
  Exprs parameters, figures;  // Four figures for each.
  for (const Expr& value : in_order(roots_of(spec))) {
    if (!node_of(value).as<op::Grad>()) continue;
    for (const Expr& gradient : results_of(value)) {
      const Expr& of = node_of(value).inputs[1 + index_of(gradient)];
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
