#include "repl/editor.hpp"

#include <histedit.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdlib>

#include "core/message.hpp"
#include "core/text.hpp"
#include "repl/history.hpp"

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

// The keys of IPython that libedit lacks, or gives another meaning, as various terminals send them.
constexpr std::pair<const char*, const char*> bindings[] = {{"\\e[200~", "begin-paste"},
                                                            {"\\e[201~", "end-paste"},
                                                            {"^I", "complete"},
                                                            {"^X^J", "ed-newline"},
                                                            {"^J", "enter"},
                                                            {"^M", "enter"},
                                                            {"\\e[A", "older"},
                                                            {"\\eOA", "older"},
                                                            {"^P", "older"},
                                                            {"\\e[B", "newer"},
                                                            {"\\eOB", "newer"},
                                                            {"^N", "newer"},
                                                            {"^R", "em-inc-search-prev"},
                                                            {"^W", "ed-delete-prev-word"},
                                                            {"^U", "vi-kill-line-prev"},
                                                            {"\\e[3~", "ed-delete-next-char"},
                                                            {"\\e[3;5~", "em-delete-next-word"},
                                                            {"\\e[1~", "ed-move-to-beg"},
                                                            {"\\e[7~", "ed-move-to-beg"},
                                                            {"\\e[4~", "ed-move-to-end"},
                                                            {"\\e[8~", "ed-move-to-end"},
                                                            {"\\e[1;5D", "ed-prev-word"},
                                                            {"\\e[1;3D", "ed-prev-word"},
                                                            {"\\e[1;5C", "em-next-word"},
                                                            {"\\e[1;3C", "em-next-word"},
                                                            {"\\e[5~", "older"},
                                                            {"\\e[6~", "newer"}};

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
  for (const std::string& text : read_history()) remember(text);
  el_set(line, EL_CLIENTDATA, this);
  el_set(line, EL_PROMPT, +[](EditLine* asking) { return editor_of(asking).prompt_; });
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_SIGNAL, 1);  // libedit then restores the terminal before a signal acts.
  el_set(line, EL_HIST, ::history, past);
  el_wset(line, EL_ADDFN, L"complete", L"Complete a word", on_tab);  // el_set leaks the names.
  el_wset(line, EL_ADDFN, L"begin-paste", L"Pasted text begins", on_paste<true>);
  el_wset(line, EL_ADDFN, L"end-paste", L"Pasted text ends", on_paste<false>);
  el_wset(line, EL_ADDFN, L"enter", L"Run the line", on_enter);
  el_wset(line, EL_ADDFN, L"older", L"An older line that starts alike", on_arrow<-1>);
  el_wset(line, EL_ADDFN, L"newer", L"A newer line that starts alike", on_arrow<1>);
  for (const auto& [key, action] : bindings) el_set(line, EL_BIND, key, action, nullptr);
  el_source(line, nullptr);  // Reads the user's ~/.editrc.
}

// libedit keeps its own copy, for Ctrl-R.
void Editor::remember(const std::string& text) {
  past_.push_back(text);
  HistEvent event{};
  ::history(history_.get(), &event, H_ENTER, text.c_str());
}

std::optional<std::string> Editor::read(const char* prompt) {
  prompt_ = prompt;
  recalled_ = past_.size();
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

  return text;
}

template <bool begins>
unsigned char Editor::on_paste(EditLine* line, int /*key*/) noexcept {
  editor_of(line).pasting_ = begins;
  return CC_NORM;
}

// Pasted lines wait for Enter, as in IPython, so that they can be read and changed first.
unsigned char Editor::on_enter(EditLine* line, int /*key*/) noexcept {
  if (editor_of(line).pasting_) return el_insertstr(line, "\n") == 0 ? CC_REFRESH : CC_ERROR;
  el_push(line, "\x18\n");  // Only libedit's own action can end the line. See `bindings`.
  return CC_NORM;
}

template <int direction>
unsigned char Editor::on_arrow(EditLine* line, int /*key*/) noexcept try {
  return editor_of(line).recall(direction);
} catch (const std::exception&) {
  return CC_ERROR;
}

unsigned char Editor::recall(int direction) {
  const LineInfo* state = el_line(line_.get());
  const std::string shown(state->buffer, state->lastchar);
  if (recalled_ == past_.size() || shown != past_[recalled_]) {
    typed_ = shown;
    recalled_ = past_.size();
  }
  std::size_t at = recalled_ + direction;
  while (at < past_.size() && (!past_[at].starts_with(typed_) || past_[at] == shown))
    at += direction;
  if (at > past_.size()) return CC_ERROR;
  recalled_ = at;
  el_cursor(line_.get(), static_cast<int>(shown.size()));
  const LineInfoW* wide = el_wline(line_.get());
  el_deletestr(line_.get(), static_cast<int>(wide->cursor - wide->buffer));
  el_insertstr(line_.get(), (at < past_.size() ? past_[at] : typed_).c_str());
  return CC_REFRESH;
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
