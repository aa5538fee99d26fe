// Chooses the words that Tab offers at the prompt. The Editor inserts or lists them.
#pragma once

#include "repl/editor.hpp"
#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// Offers commands at the start of a line and after `help`, files after `load` and `save`, and
// elsewhere the session's names.
Completions completions_for(const Session& session, std::string_view before_cursor);

}  // namespace tutti::detail::prompt
