// What Tab offers.
#pragma once

#include "repl/editor.hpp"
#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// Commands at the start of a line and after `help`, files after `load` and `save`, and else names.
Completions completions_for(const Session& session, std::string_view before_cursor);

}  // namespace tutti::detail::prompt
