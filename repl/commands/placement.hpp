// Which ranks hold a variable, and what that means for setting it and for comparing its copies.
#pragma once

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// All ranks, unless it belongs to a stage or an expert.
std::vector<int> holders_of(Session& session, const Shared& variable);
std::string ranks_text(const std::vector<int>& ranks);  // "rank 2", "ranks 0-3, 6"

// One line for each copy that is not the same as the first.
std::vector<std::string> drifts_of(Session& session, const Shared& variable);

// Scatters the values of sliced variables, and broadcasts the others. All change, or none.
void set_whole(Session& session, const std::vector<Shared>& variables,
               const std::vector<Array>& values);

}  // namespace tutti::detail::prompt
