// The library's ops, by the names that they have at the prompt.
#pragma once

#include "repl/language/operands.hpp"

namespace tutti::detail::prompt {

struct OpEntry {
  const char* name;
  const char* parameters;
  Value (*build)(const Operands& operands);
};

const OpEntry* find_op(const std::string& name);
std::vector<std::string> op_names();  // Sorted, and without the operators.

// The nodes that it makes cite the prompt's line.
Value apply(const OpEntry& op, Evaluator& evaluator, const Term& call);

}  // namespace tutti::detail::prompt
