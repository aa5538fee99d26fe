// The prompt and the doctor of debug.hpp.
#include <iostream>

#include "python/src/team.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

Typed<"tutti.ReplResult"> prompt(const TeamObject& team,
                                 const std::optional<std::map<std::string, Array>>& arrays,
                                 const std::optional<std::filesystem::path>& script, bool can_step,
                                 bool can_quit) {
  const TeamObject::Held open = team.open();
  ReplOptions options{.can_step = can_step, .can_quit = true};
  if (arrays) options.arrays = *arrays;
  if (script) options.script = *script;
  from_package("_worker", "flush_output")();
  ReplResult result;
  run_for(team, [&] { result = repl(open, options); });
  std::cout.flush();
  if (result.quit && !can_quit) nb::module_::import_("sys").attr("exit")();
  return {record("ReplResult", result.steps, result.input_ended, result.failed_lines, result.quit)};
}

bool examine() {
  binding::start_helpers_by(
      from_python<std::vector<std::string>>(from_package("_worker", "helper_command")()));
  std::ostringstream report;
  const bool is_sound = [&] {
    const nb::gil_scoped_release released;
    return doctor(report);
  }();
  nb::module_::import_("sys").attr("stdout").attr("write")(report.str());
  return is_sound;
}

}  // namespace

void bind_debugging(nb::module_& module) {
  module.def("repl", adapt(prompt), "team"_a, "arrays"_a = nb::none(), nb::kw_only(),
             "script"_a = nb::none(), "can_step"_a = false, "can_quit"_a = false,
             "Opens tutti's prompt on the team, and returns at `continue` or the end of the input."
             "\n\narrays: the prompt knows them by these names.\n"
             "script: a file to read in place of standard input.\n"
             "can_step: `step N` returns too, and the caller calls again after N steps.\n"
             "can_quit: `quit` returns, in place of raising SystemExit.");
  module.def("doctor", examine,
             "Describes the machine and tests a team on it. Returns False if it found a problem.");
}

}  // namespace tutti::python
