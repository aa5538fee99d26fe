// The prompt and the doctor of debug.hpp.
#include <iostream>

#include "python/src/team.hpp"
#include "tutti/binding.hpp"

namespace tutti::python {
namespace {

using Path = std::filesystem::path;

Typed<"tutti.ReplResult"> prompt(const TeamObject& team,
                                 const std::optional<std::map<std::string, Array>>& arrays,
                                 const std::optional<Path>& script, bool can_step, bool can_quit,
                                 const std::optional<CancelToken>& cancel,
                                 const std::vector<Path>& inputs) {
  const TeamObject::Held open = team.open();
  ReplOptions options{{}, {}, can_step, /*can_quit=*/true, cancel, inputs};
  if (arrays) options.arrays = *arrays;
  const auto run_script = [&](const Path& path) {
    from_package("_worker", "flush_output")();
    options.script = path;
    ReplResult result;
    run_for(team, [&] { result = repl(open, options); });
    std::cout.flush();
    if (result.quit && !can_quit) nb::module_::import_("sys").attr("exit")();
    return record("ReplResult", result.steps, result.input_ended, result.failed_lines, result.quit);
  };
  if (!script && nb::cast<bool>(from_package("_notebook", "is_running")()))
    return {from_package("_notebook", "prompt")(nb::cpp_function(run_script))};
  return {run_script(script.value_or(Path()))};
}

bool examine() {
  binding::start_helpers_by(
      from_python<std::vector<std::string>>(from_package("_helper", "command")()));
  std::ostringstream report;
  const bool is_sound = [&] {
    const WithoutGil released;
    return doctor(report);
  }();
  nb::module_::import_("sys").attr("stdout").attr("write")(report.str());
  return is_sound;
}

}  // namespace

void bind_debugging(nb::module_& module) {
  module.def("repl", adapt(prompt), "team"_a, "arrays"_a = nb::none(), nb::kw_only(),
             "script"_a = nb::none(), "can_step"_a = false, "can_quit"_a = false,
             "cancel"_a = nb::none(), "inputs"_a = nb::tuple(),
             "Opens tutti's prompt on the team, and returns at `continue` or the end of the input."
             "\n\narrays: the prompt knows them by these names.\n"
             "script: a file to read in place of standard input.\n"
             "can_step: `step N` returns too, and the caller calls again after N steps.\n"
             "can_quit: `quit` returns, in place of raising SystemExit.\n"
             "cancel: cancelling this token makes the prompt return.\n"
             "inputs: files that `save` may not replace.");
  module.def("doctor", examine,
             "Describes the machine and tests a team on it. Returns False if it found a problem.");
}

}  // namespace tutti::python
