// Reading lines at a terminal, with editing, history and completion.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct editline;
struct history;

namespace tutti::detail::prompt {

struct Completions {
  std::size_t typed = 0;           // How many bytes before the cursor are the start of each word.
  std::vector<std::string> words;  // Sorted.
};

class Editor {
 public:
  using Completer = std::function<Completions(std::string_view before_cursor)>;

  explicit Editor(Completer completer);
  Editor(const Editor&) = delete;

  // Empty after Ctrl-C, and nothing after Ctrl-D.
  std::optional<std::string> read();

 private:
  static unsigned char on_tab(editline* line, int key) noexcept;
  template <bool begins>
  static unsigned char on_paste(editline* line, int key) noexcept;
  unsigned char complete();
  void list(const std::vector<std::string>& words) const;

  Completer completer_;
  std::FILE* screen_;
  bool pasting_ = false;      // Between the marks that the terminal puts around pasted text.
  std::string history_file_;  // Empty if there is no home.
  std::shared_ptr<void> locale_;
  std::shared_ptr<struct history> history_;
  std::shared_ptr<editline> line_;
};

}  // namespace tutti::detail::prompt
