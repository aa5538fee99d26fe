// The table of commands with their help, `obey`, which dispatches a line through it, and the few
// commands that only steer the prompt.
#include <algorithm>
#include <climits>

#include "core/table.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "repl/history.hpp"
#include "repl/language/invocation.hpp"
#include "repl/language/ops.hpp"
#include "repl/language/statements.hpp"

namespace tutti::detail::prompt {
namespace {

struct Entry {
  std::string usage() const { return cat(name, *takes != '\0' ? " " : "", takes); }

  const char* name;
  const char* takes;
  int least, most;  // How many items it takes.
  void (*run)(Session& session, const Line& line);
  const char* summary;
  const char* more = "";
};

void call_solo(Session& session, const Line& line) {
  show(session, Invocation(session, line.items[0]).run(true));
}

void take_steps(Session& session, const Line& line) {
  if (!session.options.can_step)
    reject(line.command.span, "there is no loop to step through; `tutti train --repl` has one");
  const std::int64_t steps = line.items.empty() ? 1 : Evaluator(session).integer(line.items[0]);
  if (steps < 1) reject(line.items[0].span, "the number of steps must be at least 1");
  session.result.steps = steps;
  session.leaving = Session::Leaving::resuming;
}

void restart_team(Session& session, const Line& /*line*/) {
  const std::vector<int> before = session.team.pids();
  session.team.restart();
  std::vector<int> replaced;
  for (int rank = 0; const int pid : session.team.pids()) {
    if (pid != before[rank++]) replaced.push_back(rank - 1);
  }
  std::cout << (replaced.empty() ? "no worker was lost" : "replaced " + ranks_text(replaced))
            << '\n';
}

void show_history(Session& /*session*/, const Line& /*line*/) {
  constexpr std::size_t most_shown = 50;
  const std::vector<std::string> lines = read_history();
  for (const std::string& text : std::span(lines).last(std::min(lines.size(), most_shown))) {
    for (const std::string& line : pasted_lines(text)) std::cout << printable(line) << '\n';
  }
}

template <Session::Leaving how>
void leave(Session& session, const Line& /*line*/) {
  session.leaving = how;
}

void show_help(Session& session, const Line& line);

constexpr int many = INT_MAX;
constexpr const char* call_help =
    "A call takes one value for each input, then any of batch=ROWS, local_batch=ROWS, slices=N\n"
    "and outputs=[I, ...]. ROWS is BEGIN:END or an array of indices. local_batch also takes a\n"
    "list of ROWS, one for each worker.";

// clang-format off
constexpr Entry command_table[] = {
    {"workers", "", 0, 0, list_workers, "each rank's process, device, state and memory"},
    {"vars", "", 0, 0, list_variables, "the variables, and the prompt's other names"},
    {"funcs", "", 0, 0, list_functions, "the team's functions"},
    {"print", "VALUE, ...", 1, many, print_values, "a value: w, w@1[0:2, :], sum(abs(w))",
     "A variable alone is the master's copy, or its parts joined. w@1 is rank 1's."},
    {"stats", "VALUE, ...", 1, many, show_statistics, "range, mean, NaNs and a histogram, by rank"},
    {"diff", "[VARIABLE, ...]", 0, many, compare_copies, "whether and where the copies differ"},
    {"graph", "FUNCTION", 1, 1, show_graph, "its ops as they were written"},
    {"plan", "FUNCTION[, slices=N]", 1, 2, show_plan, "its steps as each rank runs them"},

    {"input", "NAME: TYPE, ...", 1, many, declare_inputs, "declare inputs: input x: f32[rows, 3]",
     "An input whose first extent is `rows` is split over the workers."},
    {"var", "NAME[: TYPE] = VALUE", 1, many, declare_variables, "declare a variable",
     "Each worker gets a copy or, if the type starts with `rows`, a part of it."},
    {"def", "NAME(INPUT, ...) = ITEM, ...", 1, many, define_function, "define a function",
     "An item is one of:\n"
     "  VALUE                    an output, as one device would compute it\n"
     "  VALUE by avg             or sum, prod, max, min, gather, none: reduced per micro-batch\n"
     "  VARIABLE := VALUE        an update\n"
     "  local VARIABLE := VALUE  an update by each worker, from its own rows alone\n"
     "  minibatch=INPUT          marks an input that is the batch already"},
    {"solo", "CALL", 1, 1, call_solo, "call a function on the master alone", call_help},
    {"load", "FILE [NAME]", 0, 1, load_file, "read .npy or .npz",
     "An array keeps the name that it has in the archive, or gets that of its file.\n"
     "One with the name of a variable becomes that variable's value."},
    {"save", "FILE [[NAME =] VALUE, ...]", 0, many, save_file, "write .npy or .npz",
     "An .npz file with no values gets all the variables."},
    {"drop", "NAME, ...", 1, many, drop_names, "forget what was defined at the prompt"},

    {"set", "VARIABLE[@RANK][[...]] = VALUE", 1, 1, set_variable, "change a variable, or a part",
     "Without a rank, every worker gets the value, or its part of a sliced variable's."},
    {"broadcast", "VARIABLE, ...", 1, many, run_collective, "give all the master's copy"},
    {"scatter", "VARIABLE = VALUE[, batch=ROWS]", 1, 2, run_collective, "split rows over the workers"},
    {"gather", "VARIABLE, ... [by concat]", 1, many, run_collective, "print all the workers' values"},
    {"all_gather", "VARIABLE, ...", 1, many, run_collective, "give all the values, joined"},
    {"reduce", "VARIABLE, ... [by OP]", 1, many, run_collective, "reduce into the master's copy",
     "OP is avg (the default), sum, prod, max or min."},
    {"all_reduce", "VARIABLE, ... [by OP]", 1, many, run_collective, "reduce into every copy",
     "OP is avg (the default), sum, prod, max or min."},
    {"all_to_all", "VARIABLE[, COUNTS]", 1, 2, run_collective, "send part j of each value to rank j",
     "Rank i sends COUNTS[i, j] rows to rank j. By default it splits its rows evenly."},

    {"check", "CALL[, tolerance=X]", 1, 2, check_call, "compare with solo and the reference device",
     "Names the first op that differs. No variable changes."},
    {"nan", "CALL", 1, 1, find_nans, "find the op that makes a NaN or an infinity",
     "No variable changes."},
    {"inspect", "CALL, NAME, ...", 2, many, inspect_call, "values from inside it, by name or as %3",
     "A name is one that tutti::named gave, and a number one that `graph` shows.\n"
     "No variable changes. The value is then `_`, as in `stats _`."},
    {"grads", "CALL", 1, 1, show_gradients, "each parameter's gradient, before any clipping",
     "Names the parameters that the loss does not reach. No variable changes."},
    {"time", "CALL", 1, 1, time_call, "the time of each op, and each rank's waiting",
     "Repeats the call for a moment. No variable changes."},

    {"step", "[N]", 0, 1, take_steps, "let the trainer take N steps, and come back"},
    {"restart", "", 0, 0, restart_team, "replace lost workers"},
    {"continue", "", 0, 0, leave<Session::Leaving::resuming>, "go back to the program"},
    {"history", "", 0, 0, show_history, "the last lines that were typed"},
    {"quit", "", 0, 0, leave<Session::Leaving::quitting>, "end the program; so does `exit`"},
    {"help", "[COMMAND | OP | ops]", 0, 1, show_help, "this list, or more on one thing"},
};
// clang-format on

const Entry* find_command(const std::string& name) {
  const auto* found = std::ranges::find(command_table, name, &Entry::name);
  return found != std::end(command_table) ? found : nullptr;
}

void list_commands() {
  Table table("ll");
  table.add({"NAME = VALUE", "name an array, or an expression of inputs and variables"});
  table.add({"NAME, ... = VALUES", "name each of several: a, b = f(xs)"});
  table.add({"FUNCTION(VALUE, ...)", "call it on the team; `help solo` has the options"});
  for (const Entry& entry : command_table) table.add({entry.usage(), entry.summary});
  std::cout << table.text();
}

void list_ops() {
  std::cout << wrapped("+ - * / ** < > <= >= == != " + join_strings(op_names(), " "));
}

void show_help(Session& session, const Line& line) {
  if (line.items.empty()) return list_commands();
  const std::string& topic = name_in(line.items[0]);
  if (topic == "ops") return list_ops();
  const Entry* command = find_command(topic);
  const OpEntry* op = find_op(topic);
  if (command != nullptr) {
    std::cout << command->usage() << ": " << command->summary << '\n';
    if (*command->more != '\0') std::cout << command->more << '\n';
  }
  if (op != nullptr) std::cout << op->name << '(' << op->parameters << "): an op\n";
  if (describe_name(session, topic) || command != nullptr || op != nullptr) return;
  std::vector<std::string> known = command_names();
  std::ranges::copy(op_names(), std::back_inserter(known));
  reject(line.items[0].span, "there is no command or op '", topic, "'",
         suggestion(topic, known, "; `help` lists them"));
}

// A first word that means nothing, and is not being assigned or called, was meant as a command.
void refuse_unknown_command(const Session& session, std::string_view text) {
  const Token word = token_at(text, 0);
  const std::size_t next = text.find_first_not_of(" \t", word.span.end);
  if (word.kind != Token::Kind::name || find_command(word.text) != nullptr ||
      find_op(word.text) != nullptr || is_constant(word.text) ||
      word.text.find('.') != std::string::npos ||
      (next != std::string_view::npos &&
       std::string_view("=([@+-*<>!,").find(text[next]) != std::string_view::npos)) {
    return;
  }
  if (session.find_value(word.text) || session.find_function(word.text)) return;
  std::vector<std::string> known = command_names();
  std::ranges::copy(session.names(), std::back_inserter(known));
  reject(word.span, "there is no command '", word.text, "'",
         suggestion(word.text, known, "; `help` lists them"));
}

// A value may have the name of a command, as `grads` well might. The line means the value if it
// could not be that command, or if that would only list the history.
bool names_value_not_command(const Session& session, std::string_view text) {
  const Token word = token_at(text, 0);
  const Entry* command = find_command(word.text);
  if (command == nullptr) return false;
  const std::size_t at = text.find_first_not_of(" \t", word.span.end);
  const char next = at == std::string_view::npos ? '\n' : text[at];
  const bool takes_call = std::string_view(command->takes).starts_with("CALL");
  return next == ',' || ((takes_call || command->run == show_history) && !is_name_character(next) &&
                         next != '`' && session.find_value(word.text));
}

}  // namespace

std::vector<std::string> command_names() {
  return map_to_vector(command_table, [](const Entry& entry) { return std::string(entry.name); });
}

Form form_of(const std::string& command) {
  const Entry* entry = find_command(command);
  if (entry == nullptr) return Form::no_command;
  return std::string_view(entry->takes).starts_with("FILE") ? Form::path_and_items : Form::items;
}

void obey(Session& session, std::string_view text) {
  refuse_unknown_command(session, text);
  const Line line = parse(text, [&](const std::string& word, bool applied) {
    const bool is_value = applied && (find_op(word) != nullptr || session.find_function(word) ||
                                      session.find_value(word));
    return is_value || names_value_not_command(session, text) ? Form::no_command : form_of(word);
  });
  const Entry* entry = find_command(line.command.text);
  if (entry == nullptr) {
    const auto first = std::ranges::find(line.items, Term::Kind::assign, &Term::kind);
    if (first != line.items.begin() && first != line.items.end())
      return unpack(session, {line.items.begin(), first}, {first, line.items.end()});
    for (const Term& item : line.items)
      item.is(Term::Kind::assign) ? assign(session, item)
                                  : show(session, Evaluator(session).value(item));
    return;
  }
  const auto count = std::ssize(line.items);
  if (count < entry->least || count > entry->most) {
    reject(count > entry->most ? line.items[entry->most].span : line.command.span, "the form is `",
           entry->usage(), "`");
  }
  entry->run(session, line);
}

}  // namespace tutti::detail::prompt
