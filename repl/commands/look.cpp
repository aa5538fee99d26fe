// The commands that list or show what there is: `workers`, `vars`, `funcs` and `print`.

#include <sys/ioctl.h>
#include <unistd.h>

#include <sstream>

#include "core/machine.hpp"
#include "core/process.hpp"
#include "core/table.hpp"
#include "master/variables/census.hpp"
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"

namespace tutti::detail::prompt {
namespace {

const char* state_of(int rank, int pid) {
  if (rank == 0) return "master";
  const char letter = process_state(pid);
  if (letter == 0 || letter == 'Z' || letter == 'X') return "lost";
  return letter == 'T' || letter == 't' ? "stopped" : "idle";
}

std::string device_of(const DeviceAssignment& host, int rank) {
  if (host.device == DeviceKind::cuda) return cat("cuda:", host.gpus.at(rank));
  return host.device == DeviceKind::reference ? "reference" : "cpu";
}

std::string describe_storage(const StoredVariable& stored, const Shared& variable) {
  std::vector<int> owners;
  std::vector<int> lost;
  std::vector<Shape> shapes;
  for (int rank = 0; rank < std::ssize(stored.copies); ++rank) {
    if (!stored.is_owned_by(rank)) continue;
    owners.push_back(rank);
    shapes.push_back(stored.copies[rank].shape);
    if (!stored.copies[rank].value) lost.push_back(rank);
  }
  return cat(is_sliced(variable) ? "split over " : "on ", ranks_text(owners),
             fixed_shape(variable.dims()) ? "" : cat(", as ", shapes),
             lost.empty() ? "" : "; lost on " + ranks_text(lost));
}

std::vector<std::string> describe_value(const std::string& name, const Value& value) {
  if (const auto* number = value.as<Number>()) return {name, "", cat("the number ", *number)};
  if (const auto* array = value.as<Array>())
    return {name, cat(array->dtype(), array->shape()), "data"};
  if (const auto* list = value.as<Value::List>())
    return {name, "", cat("a list of ", list->size())};
  const auto* expr = value.as<Expr>();
  if (expr == nullptr) return {name, "", "a route"};
  return {name, cat(Type{expr->dtype(), expr->dims()}),
          node_of(*expr).as<op::Input>() != nullptr ? "an input" : "an expression"};
}

void describe_function(const std::string& name, const Function& function) {
  const FunctionSpec& spec = callable_of(function).spec();
  const auto inputs = map_to_vector(spec.inputs, [](const Expr& input) {
    return cat(source_name(input), ": ", Type{input.dtype(), input.dims()});
  });
  std::cout << typed_form(name) << '(' << join_strings(inputs, ", ")
            << "): " << counted(spec.outputs.size(), "output") << ", "
            << counted(spec.updates.size(), "update") << ", "
            << counted(function.finished_calls(), "call") << '\n';
}

// On a terminal, breaks each line that is too wide after a comma, and indents the rest to its
// brackets.
void print_fitted(const Array& array) {
  winsize window{};
  const bool fits_any = ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0;
  std::istringstream lines(cat(array));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t indent = std::min<std::size_t>(line.rfind('[') + 1, window.ws_col / 2);
    while (!fits_any && line.size() >= window.ws_col) {
      const std::size_t comma = line.rfind(", ", window.ws_col - 2);
      if (comma == std::string::npos || comma < line.rfind('[') + 1) break;
      std::cout << line.substr(0, comma + 1) << '\n';
      line.replace(0, comma + 2, indent, ' ');
    }
    std::cout << line << '\n';
  }
}

}  // namespace

bool describe_name(Session& session, const std::string& name) {
  const auto function = session.find_function(name);
  const auto value = session.find_value(name);
  if (function) describe_function(name, *function);
  if (value) {
    std::vector<std::string> cells = describe_value(typed_form(name), *value);
    if (session.find_variable(name)) cells.back() = "a variable";
    std::cout << join_strings(cells, "  ") << '\n';
  }
  return function || value;
}

void list_workers(Session& session, const Line& /*line*/) {
  const std::vector<int> pids = session.team.pids();
  const TeamLock team = session.lock();
  const std::vector<Shared> variables = team.store().variables();
  Table table("rrllrr");
  table.add({"rank", "pid", "device", "state", "memory", "variables"});
  for (int rank = 0; rank < session.team.size(); ++rank) {
    std::size_t held = 0;
    for (const Shared& variable : variables)
      held += team.store().storage(variable).copies[rank].value.size();
    const auto kib = number_after(cat("/proc/", pids[rank], "/status"), "VmRSS:");
    table.add({cat(rank), cat(pids[rank]), device_of(session.state().assignment, rank),
               state_of(rank, pids[rank]), kib ? byte_size(1024.0 * *kib) : "",
               byte_size(static_cast<double>(held))});
  }
  std::cout << table.text() << "memory: " << memory_use(team.store()).text() << '\n';
}

void list_variables(Session& session, const Line& /*line*/) {
  Table table("lll");
  const auto variables = session.variables();
  {
    const TeamLock team = session.lock();
    for (const auto& [name, variable] : variables) {
      table.add({typed_form(name), cat(Type{variable.dtype(), variable.dims()}),
                 team.store().contains(variable)
                     ? describe_storage(team.store().storage(variable), variable)
                     : "not used by this team yet"});
    }
  }
  for (const auto& [name, value] : session.prompt_state->values)
    table.add(describe_value(typed_form(name), value));
  const std::string text = table.text();
  std::cout << (text.empty() ? "there are none; `help var` says how to make one\n" : text);
}

void list_functions(Session& session, const Line& /*line*/) {
  const auto functions = session.functions();
  if (functions.empty()) std::cout << "there are none; `help def` says how to make one\n";
  for (const auto& [name, function] : functions) describe_function(name, function);
}

void show(Session& session, const Value& value) {
  const auto* expr = value.as<Expr>();
  const auto* list = value.as<Value::List>();
  Value shown = value;
  if (list != nullptr && (list->empty() || !literal_array(value, DType::f64))) {
    for (const Value& item : *list) show(session, item);
  } else if (value.as<Number>() != nullptr || (expr != nullptr && input_behind(*expr))) {
    if (!session.is_quiet)
      std::cout << (expr != nullptr ? cat(*expr) : cat(*value.as<Number>())) << '\n';
  } else {
    shown = {Evaluator(session).array(value)};
    if (!session.is_quiet) print_fitted(*shown.as<Array>());
  }
  session.last_shown = shown;
}

void print_values(Session& session, const Line& line) {
  for (const Term& item : line.items)
    blame(item.span, [&] { show(session, Evaluator(session).value(item)); });
}

}  // namespace tutti::detail::prompt
