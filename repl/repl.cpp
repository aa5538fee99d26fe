// The prompt's loop. It reads lines from a terminal, a pipe or a script, hands each to `obey`
// (commands/commands.hpp), and reports errors and interruptions.
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "core/interruption.hpp"

#include "core/text.hpp"
#include "repl/commands/commands.hpp"
#include "repl/completion.hpp"
#include "repl/history.hpp"
#include "repl/language/statements.hpp"

namespace tutti::detail::prompt {
namespace {

constexpr std::size_t longest_line = std::size_t{1} << 20;
constexpr std::size_t longest_statement = std::size_t{1} << 16;  // Beyond this, none is continued.

// The library's messages advise a C++ program. This says the same in what can be typed here.
std::string in_prompt_words(std::string message) {
  constexpr std::pair<std::string_view, std::string_view> words[] = {
      {"convert it with astype", "convert it by cast(VALUE, DTYPE)"},
      {"Join::concat", "`by concat`"},
      {"add it to `inputs`", "name it in the brackets after `def`"},
      {"list it in the function's `minibatch`", "give its `def` the item minibatch=NAME"},
      {"one of the function's `inputs`", "one of the function's inputs"},
      {"make one with tutti::shared", "make one with `var`"},
      {"made by tutti::input", "declared by `input`"},
      {"call Team::restart", "type `restart`"},
      {"Team::", ""},
      {"Reduce::", ""},
      {"Cell::", ""},
      {"Interpolation::", ""}};
  for (const auto& [theirs, ours] : words) {
    for (std::size_t at = 0; (at = message.find(theirs, at)) != std::string::npos;
         at += ours.size())
      message.replace(at, theirs.size(), ours);
  }
  return message;
}

void report(const Session& session, std::string_view text, const std::exception& error) {
  const auto* mistake = dynamic_cast<const Mistake*>(&error);
  std::string message = in_prompt_words(error.what());
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) message = "out of memory";
  if (const auto* died = dynamic_cast<const WorkerDied*>(&error))
    message = WorkerDied::describe(died->cause, "type `restart`");
  const std::string location = file_and_line({session.source}) + ": ";
  // A script's error is prefixed with its line, unless the message begins with that already.
  const bool cited = session.options.script.empty() || message.starts_with(location);
  std::cout.flush();
  std::cerr << cat(mistake != nullptr ? underline(text, mistake->span) : "",
                   "error: ", cited ? "" : location, message, '\n');
}

void report_interruption(const Session& session) {
  const std::string changes = join_strings(session.changes, ", ");
  std::cout.flush();
  std::cerr << (changes.empty()
                    ? "\ninterrupted; the call changed nothing\n"
                    : "\ninterrupted; only what had finished stands: " + printable(changes) + '\n');
}

// Carries out a line, and reports any error. Returns false if there was one.
bool attempt(Session& session, std::string_view line) {
  session.changes.clear();
  for (const auto& [text, is_quiet] : statements_in(line)) {
    if (session.leaving != Session::Leaving::no) break;
    session.is_quiet = is_quiet;
    try {
      const Interruptible interruptible([&] {
        if (session.cancel.cancelled()) throw Cancelled("interrupted");
      });
      obey(session, text);
    } catch (const std::exception& error) {
      session.cancel.cancelled() ? report_interruption(session) : report(session, text, error);
      return false;
    }
  }
  return true;
}

bool goes_on(const Session& session) {
  return session.leaving == Session::Leaving::no && !session.cancel.cancelled();
}

// The handler reads `current_token`, which Interrupts sets before it installs the handler and
// clears after it has removed it. The handler sets `was_interrupted`, which `take` reads and
// clears.
std::atomic<const CancelToken*> current_token = nullptr;
std::atomic<bool> was_interrupted = false;

void note_interrupt(int /*signal*/) {
  was_interrupted.store(true);
  if (const CancelToken* token = current_token.load()) token->cancel();
}

// Makes Ctrl-C cancel the current line, where it would otherwise end the program. While an
// Interrupts lives, SIGINT only cancels its token. Making a second one throws Error.
class Interrupts {
 public:
  explicit Interrupts(const CancelToken& token) : token_(token) {
    const CancelToken* none = nullptr;
    if (!current_token.compare_exchange_strong(none, &token))
      fail("another thread already has a prompt on this terminal");
    struct sigaction action{};
    action.sa_handler = note_interrupt;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &old_);
  }
  Interrupts(const Interrupts&) = delete;
  ~Interrupts() {
    sigaction(SIGINT, &old_, nullptr);
    take();
    current_token.store(nullptr);
  }

  // Returns whether Ctrl-C has come since the last call, and if so resets the token.
  bool take() const {
    if (!was_interrupted.load()) return false;
    // The flag is cleared first. In the other order, a second Ctrl-C between the two would leave
    // the token cancelled with the flag clear, and the prompt would take that for a request to
    // leave.
    was_interrupted.store(false);
    token_.reset();
    return true;
  }

 private:
  const CancelToken& token_;
  struct sigaction old_{};
};

void converse(Session& session) {
  Editor editor([&](std::string_view typed) { return completions_for(session, typed); });
  std::string statement;  // As far as it has been typed.
  std::string entry;      // The same with its lines and comments, for the history.
  for (const Interrupts interrupts(session.cancel);
       goes_on(session) || (interrupts.take() && goes_on(session));) {
    std::cout.flush();
    const std::optional<std::string> text =
        editor.read(statement.empty() ? first_prompt : further_prompt);
    // In a search or an escape sequence, libedit takes a signal for the end of the input.
    if (session.cancel.cancelled()) {
      statement.clear();
      entry.clear();
      continue;
    }
    // Within a statement, Ctrl-D only ends that.
    if (session.result.input_ended = !text && statement.empty(); session.result.input_ended) return;
    entry += (entry.empty() || !text || text->empty() ? "" : "\n") + text.value_or("");
    std::vector<std::string> complete;
    for (const std::string& line : pasted_lines(text.value_or(""))) {
      if (!append_line(statement, line)) complete.push_back(std::exchange(statement, {}));
    }
    if (statement.empty() && !entry.empty()) {
      editor.remember(entry);
      add_to_history(std::exchange(entry, {}));
    }
    for (const std::string& each : complete) {  // Pasted lines stop at the first that fails.
      session.source = {"prompt", session.prompt_state->lines_typed += !each.empty()};
      if (!attempt(session, each) || !goes_on(session)) break;
    }
  }
}

// Reads a line that ends in LF, CR LF or CR. Unlike std::getline, it gives up on an endless one.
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
  if (is_utf16(text)) fail("the script is in UTF-16; save it as UTF-8");
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  return in || !text.empty() ? std::optional(text) : std::nullopt;
}

void follow_script(Session& session, std::istream& in, const char* name, std::uint32_t& lines) {
  char last = 0;
  for (std::string statement; goes_on(session) && !session.result.input_ended;) {
    const std::optional<std::string> text = next_line(in, last);
    if (session.cancel.cancelled()) return;  // A signal may have cut the line short.
    lines += text ? 1 : 0;
    if (statement.empty()) session.source = {name, lines};
    session.result.input_ended = !text;
    if (append_line(statement, text.value_or("")) && statement.size() <= longest_statement)
      continue;
    session.result.failed_lines += !attempt(session, std::exchange(statement, {}));
    std::cout.flush();
  }
}

void run(Session& session) {
  warn_of_nans(session);
  const std::filesystem::path& script = session.options.script;
  if (script.empty()) {
    return isatty(STDIN_FILENO) != 0
               ? converse(session)
               : follow_script(session, std::cin, "prompt", session.prompt_state->lines_typed);
  }
  std::ifstream file(script);
  if (!file) fail("cannot read ", script.string(), ": ", system_message(errno));
  std::uint32_t lines = 0;
  follow_script(session, file, interned(script), lines);
}

}  // namespace
}  // namespace tutti::detail::prompt

namespace tutti {

ReplResult repl(Team& team, const ReplOptions& options) {
  using detail::prompt::Session;
  Session session(team, options);
  detail::prompt::run(session);
  session.prompt_state->any_line_failed |= session.result.failed_lines > 0;
  session.result.quit = session.leaving == Session::Leaving::quitting;
  if (!session.result.quit || options.can_quit) return session.result;
  session.state().close();
  std::exit(session.prompt_state->any_line_failed ? 1 : 0);
}

}  // namespace tutti
