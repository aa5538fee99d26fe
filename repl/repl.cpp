// The prompt's loop: where lines come from, and what becomes of their errors.
#include <unistd.h>

#include <fstream>
#include <set>

#include "core/process.hpp"
#include "repl/commands/commands.hpp"
#include "repl/completion.hpp"
#include "repl/interrupts.hpp"

namespace tutti::detail::prompt {
namespace {

constexpr std::size_t longest_line = std::size_t{1} << 20;

// Nodes cite it for as long as they live.
const char* kept_for_good(const std::string& name) {
  static auto* const names = new std::set<std::string>;
  const std::scoped_lock lock(tables_mutex());
  return names->insert(name).first->c_str();
}

void report(const Session& session, std::string_view text, const std::exception& error) {
  const auto* mistake = dynamic_cast<const Mistake*>(&error);
  std::string message = error.what();
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) message = "out of memory";
  constexpr std::string_view for_programs = "call Team::restart";
  if (const std::size_t at = message.find(for_programs); at != std::string::npos)
    message.replace(at, for_programs.size(), "type `restart`");
  const std::string place = place_of({session.source}) + ": ";
  const bool cited = session.options.script.empty() || message.starts_with(place);
  std::cout.flush();
  std::cerr << cat(mistake != nullptr ? underline(text, mistake->span) : "",
                   "error: ", cited ? "" : place, message, '\n');
}

// False if the line failed.
bool attempt(Session& session, std::string_view text, const std::atomic<bool>& interrupted) {
  try {
    obey(session, text);
    return true;
  } catch (const std::exception& error) {
    if (interrupted.load()) {
      std::cerr << "\ninterrupted; the call changed nothing\n";
    } else {
      report(session, text, error);
    }
    return false;
  }
}

void converse(Session& session) {
  Editor editor([&](std::string_view typed) { return completions_for(session, typed); });
  const Interrupts interrupts;
  const Session::Stoppable stoppable(session, interrupts.flag());
  while (session.leaving == Session::Leaving::no) {
    std::cout.flush();
    const std::optional<std::string> text = editor.read();
    if (session.result.input_ended = !text; !text) return;
    interrupts.flag().store(false);
    session.source = {"prompt", session.bench->lines_typed += !text->empty()};
    attempt(session, *text, interrupts.flag());
  }
}

// A line ends in LF, CR LF or CR. Unlike std::getline, it does not try to hold all of /dev/zero.
// `last` is the character before the line: looking past a CR instead could wait on a pipe.
std::optional<std::string> next_line(std::istream& in, char& last) {
  std::string text;
  for (char next = 0; text.size() <= longest_line && in.get(next);) {
    if (std::exchange(last, next) == '\r' && next == '\n') continue;
    if (next == '\n' || next == '\r') break;
    text += next;
  }
  if (in.bad()) fail("cannot read the script: ", system_message(errno));
  if (text.size() > longest_line)
    fail("a line of the script is longer than ", byte_size(longest_line));
  return in || !text.empty() ? std::optional(text) : std::nullopt;
}

void follow_script(Session& session, std::istream& in, const char* name, std::uint32_t& lines) {
  const std::atomic<bool> never = false;
  char last = 0;
  while (session.leaving == Session::Leaving::no) {
    const std::optional<std::string> text = next_line(in, last);
    if (session.result.input_ended = !text; !text) return;
    session.source = {name, ++lines};
    session.result.failed_lines += !attempt(session, *text, never);
    std::cout.flush();
  }
}

void run(Session& session) {
  const std::filesystem::path& script = session.options.script;
  if (script.empty()) {
    return isatty(STDIN_FILENO) != 0
               ? converse(session)
               : follow_script(session, std::cin, "prompt", session.bench->lines_typed);
  }
  std::ifstream file(script);
  if (!file) fail("cannot read ", script.string(), ": ", system_message(errno));
  std::uint32_t lines = 0;
  follow_script(session, file, kept_for_good(script), lines);
}

}  // namespace
}  // namespace tutti::detail::prompt

namespace tutti {

ReplResult repl(Team& team, const ReplOptions& options) {
  using detail::prompt::Session;
  Session session(team, options);
  detail::prompt::run(session);
  session.bench->any_line_failed |= session.result.failed_lines > 0;
  if (session.leaving != Session::Leaving::quitting) return session.result;
  session.state().close();
  std::exit(session.bench->any_line_failed ? 1 : 0);
}

}  // namespace tutti
