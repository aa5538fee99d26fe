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
  const Exprs roots = apply_givens(roots_of(spec), spec.givens);
  auto root = roots.begin();
  for (Output& output : spec.outputs) output.value = *root++;
  for (Update& update : spec.updates) update.value = *root++;
  if (root != roots.end()) spec.update_if = *root;
  spec.givens.clear();
  return spec;
}

}  // namespace tutti::detail::prompt
