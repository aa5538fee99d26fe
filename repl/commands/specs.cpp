#include "repl/commands/specs.hpp"

#include "compile/passes/passes.hpp"

namespace tutti::detail::prompt {

Exprs roots_of(const FunctionSpec& spec) {
  Exprs roots;
  for (const Output& output : spec.outputs) roots.push_back(output.value);
  for (const Update& update : spec.updates) roots.push_back(update.value);
  if (!is_empty(spec.update_if)) roots.push_back(spec.update_if);
  return roots;
}

FunctionSpec without_givens(FunctionSpec spec) {
  const Graph graph = apply_givens(Graph(roots_of(spec)), spec.givens);
  auto root = graph.outputs().begin();
  for (Output& output : spec.outputs) output.value = root++->value;
  for (Update& update : spec.updates) update.value = root++->value;
  if (root != graph.outputs().end()) spec.update_if = root->value;
  spec.givens.clear();
  return spec;
}

}  // namespace tutti::detail::prompt
