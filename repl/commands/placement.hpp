// Helpers for commands that depend on which ranks own a variable: setting all of it, and comparing
// its copies.
#pragma once

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// Returns the ranks that have a copy: all, unless the variable belongs to a stage or an expert.
std::vector<int> owners_of(Session& session, const Shared& variable);
std::string ranks_text(const std::vector<int>& ranks);  // "rank 2", "ranks 0-3, 6"

// Returns a line of text for each copy that is not the same as the first.
std::vector<std::string> differences_between_copies(Session& session, const Shared& variable);

// Scatters the values of sliced variables, and broadcasts the others. All change, or none.
void set_whole(Session& session, const std::vector<Shared>& variables,
               const std::vector<Array>& values);

}  // namespace tutti::detail::prompt
