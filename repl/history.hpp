// The lines that were typed at the prompt, in this run and in earlier ones. They are kept in
// ~/.tutti_history, which several prompts may add to at once.
#pragma once

#include <string>
#include <vector>

namespace tutti::detail::prompt {

std::vector<std::string> read_history();  // Oldest first.
void add_to_history(const std::string& text);

}  // namespace tutti::detail::prompt
