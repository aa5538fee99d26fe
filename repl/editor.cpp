#include "repl/editor.hpp"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdlib>

#include "core/message.hpp"
#include "core/text.hpp"

namespace tutti::detail::prompt {
namespace {

// Gives this thread the user's locale while it lives. libedit needs it to decode characters, but
// the process's own locale belongs to the program, so that is left alone.
class UsersLocale {
 public:
  explicit UsersLocale(void* locale) : old_(uselocale(static_cast<locale_t>(locale))) {}
  UsersLocale(const UsersLocale&) = delete;
  ~UsersLocale() { uselocale(old_); }

 private:
  locale_t old_;
};

std::shared_ptr<void> open_locale() {
  const locale_t locale = newlocale(LC_CTYPE_MASK, "", nullptr);
  if (locale == nullptr) return nullptr;
  return {locale, freelocale};
}

Editor& editor_of(EditLine* line) {
  void* self = nullptr;
  el_get(line, EL_CLIENTDATA, &self);
  return *static_cast<Editor*>(self);
}

const char* prompt_text(EditLine* /*line*/) { return "(tutti) "; }

}  // namespace

Editor::Editor(Completer completer)
    : completer_(std::move(completer)),
      screen_(isatty(STDOUT_FILENO) != 0 ? stdout : stderr),
      locale_(open_locale()) {
  const UsersLocale locale(locale_.get());
  History* past = history_init();
  if (past == nullptr) fail("out of memory for the prompt's history");
  history_.reset(past, history_end);
  EditLine* line = el_init("tutti", stdin, screen_, stderr);
  if (line == nullptr) fail("cannot start the line editor");
  line_.reset(line, el_end);

  HistEvent event{};
  ::history(past, &event, H_SETSIZE, 1000);
  ::history(past, &event, H_SETUNIQUE, 1);
  if (const char* home = std::getenv("HOME"); home != nullptr && *home != '\0') {
    history_file_ = cat(home, "/.tutti_history");
    ::history(past, &event, H_LOAD, history_file_.c_str());
  }
  el_set(line, EL_CLIENTDATA, this);
  el_set(line, EL_PROMPT, prompt_text);
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_SIGNAL, 1);  // libedit then restores the terminal before a signal acts.
  el_set(line, EL_HIST, ::history, past);
  el_wset(line, EL_ADDFN, L"complete", L"Complete a word", on_tab);  // el_set leaks the names.
  el_wset(line, EL_ADDFN, L"begin-paste", L"Pasted text begins", on_paste<true>);
  el_wset(line, EL_ADDFN, L"end-paste", L"Pasted text ends", on_paste<false>);
  el_set(line, EL_BIND, "\\e[200~", "begin-paste", nullptr);
  el_set(line, EL_BIND, "\\e[201~", "end-paste", nullptr);
  el_set(line, EL_BIND, "^I", "complete", nullptr);
  el_set(line, EL_BIND, "^R", "em-inc-search-prev", nullptr);
  el_set(line, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
  el_set(line, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
  el_source(line, nullptr);  // Reads the user's ~/.editrc.
}

std::optional<std::string> Editor::read() {
  const UsersLocale locale(locale_.get());
  int count = 0;
  // Turn on bracketed paste. The terminal then marks pasted text, so a tab there completes nothing.
  const bool marks = isatty(fileno(screen_)) != 0;
  if (marks) std::fputs("\x1b[?2004h", screen_);
  errno = 0;
  const char* typed = el_gets(line_.get(), &count);
  const bool interrupted = errno == EINTR;
  if (marks) std::fputs("\x1b[?2004l", screen_);
  std::fflush(screen_);
  if (typed == nullptr) {
    pasting_ = false;
    std::fputc('\n', screen_);
    return interrupted ? std::optional<std::string>("") : std::nullopt;
  }
  std::string text = typed;
  text.erase(text.find_last_not_of(" \n") + 1);
  if (text.empty()) return text;
  HistEvent event{};
  ::history(history_.get(), &event, H_ENTER, text.c_str());
  if (!history_file_.empty()) ::history(history_.get(), &event, H_SAVE, history_file_.c_str());
  return text;
}

template <bool begins>
unsigned char Editor::on_paste(EditLine* line, int /*key*/) noexcept {
  editor_of(line).pasting_ = begins;
  return CC_NORM;
}

unsigned char Editor::on_tab(EditLine* line, int /*key*/) noexcept {
  if (editor_of(line).pasting_) return el_insertstr(line, " ") == 0 ? CC_REFRESH : CC_ERROR;
  try {
    return editor_of(line).complete();
  } catch (const std::exception&) {
    return CC_ERROR;
  }
}

// Inserts what all the offered words have in common, or lists them if that adds nothing. They are
// sorted, so their common prefix is that of the first and the last.
unsigned char Editor::complete() {
  const LineInfo* state = el_line(line_.get());
  const auto [typed, words] = completer_({state->buffer, state->cursor});
  if (words.empty()) return CC_ERROR;
  const auto common = std::ranges::mismatch(words.front(), words.back()).in1;
  const std::string more(words.front().begin() + typed, common);
  if (!more.empty() && printable(more) == more)
    return el_insertstr(line_.get(), more.c_str()) == 0 ? CC_REFRESH : CC_ERROR;
  if (words.size() == 1 && more.empty()) return CC_NORM;
  list(words);
  return CC_REDISPLAY;
}

void Editor::list(const std::vector<std::string>& words) const {
  constexpr std::size_t most_listed = 100;
  std::string text = "\n";
  for (std::size_t i = 0, start = 0; i < std::min(words.size(), most_listed); ++i) {
    if (text.size() - start + words[i].size() >= 78) start = (text += '\n').size();
    text += printable(words[i]) + "  ";
  }
  if (words.size() > most_listed) text += cat("and ", words.size() - most_listed, " more");
  std::fputs((text + '\n').c_str(), screen_);
}

}  // namespace tutti::detail::prompt
