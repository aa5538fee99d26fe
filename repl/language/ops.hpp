// The library's ops, by the names that they have at the prompt. To offer a new op there, add a line
// to the table in ops.cpp, or in layer_ops.cpp.
#pragma once

#include "repl/language/operands.hpp"

namespace tutti::detail::prompt {

struct OpEntry {
  const char* name;
  const char* parameters;  // As `help` shows them, and as Operands reads them.
  Value (*build)(const Operands& operands);
};

// An OpEntry::build that returns this expression of the operands `a`.
#define TUTTI_BUILD(...) [](const Operands& a) { return Value{__VA_ARGS__}; }

std::span<const OpEntry> layer_ops();
const OpEntry* find_op(const std::string& name);  // Returns null if there is no such op.
std::vector<std::string> op_names();              // Sorted, and without the operators.

// Evaluates the arguments of `call` and applies the op. Its nodes cite the prompt's current line.
Value apply(const OpEntry& op, Evaluator& evaluator, const Term& call);

}  // namespace tutti::detail::prompt
