// `tutti repl`: a prompt on a fresh team.
#include <memory>

#include "commands.hpp"
#include "outputs.hpp"
#include "tutti/debug.hpp"

namespace tutti::app {

Action repl_command(Flags& flags) {
  struct Options {
    ForkOptions team;
    std::optional<std::filesystem::path> script;
  };
  const auto options = std::make_shared<Options>();
  flags.path("script", "FILE", options->script, "Read the commands from this file");
  add_team_flags(flags, options->team);
  flags.number("--seed", options->team.seed, std::uint64_t{0}, "For random numbers")
      .shows_default(cat(options->team.seed));
  add_trace_flags(flags, options->team);
  return [options] {
    const std::string trace = options->team.trace.value_or("");
    for (const auto& other :
         {options->script.value_or("/dev/stdin"), {"/dev/stdout"}, {"/dev/stderr"}}) {
      if (!trace.empty()) require_distinct({"--trace", trace}, {other.string(), other});
    }
    Team team = tutti::fork(options->team);
    const ReplResult result =
        repl(team, {.script = options->script.value_or(""), .can_quit = true});
    return result.failed_lines > 0 ? 1 : 0;
  };
}

}  // namespace tutti::app
