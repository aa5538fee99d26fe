// The prompt's commands, each a function of a parsed Line. table.cpp has their names and help, and
// checks the number of a line's items before it calls one.
#pragma once

#include <iostream>

#include "repl/language/evaluator.hpp"

namespace tutti::detail::prompt {

// Parses and carries out one line. Throws Error.
void obey(Session& session, std::string_view text);
std::vector<std::string> command_names();
Form form_of(const std::string& command);

// look.cpp
void list_workers(Session& session, const Line& line);
void list_variables(Session& session, const Line& line);
void list_functions(Session& session, const Line& line);
void print_values(Session& session, const Line& line);
void show(Session& session, const Value& value);  // It also becomes `_`.
bool describe_name(Session& session,
                   const std::string& name);  // Returns false if it names nothing.
// copies.cpp
void show_statistics(Session& session, const Line& line);
void compare_copies(Session& session, const Line& line);
// listings.cpp
void show_graph(Session& session, const Line& line);
void show_plan(Session& session, const Line& line);
// define.cpp
void assign(Session& session, const Term& assignment);
// Carries out `a, b = f(x)` or `a, b = b, a`. `rest` starts with the item that has the `=`.
void unpack(Session& session, std::span<const Term> names, std::span<const Term> rest);
void declare_inputs(Session& session, const Line& line);
void declare_variables(Session& session, const Line& line);
void define_function(Session& session, const Line& line);
void drop_names(Session& session, const Line& line);
// variables.cpp
void set_variable(Session& session, const Line& line);
void run_collective(Session& session, const Line& line);
// files.cpp
void load_file(Session& session, const Line& line);
void save_file(Session& session, const Line& line);
// check.cpp
void check_call(Session& session, const Line& line);
// inside.cpp
void inspect_call(Session& session, const Line& line);
void show_gradients(Session& session, const Line& line);
// watched.cpp
void warn_of_nans(Session& session);  // Names any variables that hold one, as the prompt opens.
void find_nans(Session& session, const Line& line);
void time_call(Session& session, const Line& line);

}  // namespace tutti::detail::prompt
