// Reads the prompt's lines at a terminal, with editing, history and completion, through libedit.
// Scripts and pipes do not use it.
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
  std::size_t typed = 0;           // How many bytes of each word are already before the cursor.
  std::vector<std::string> words;  // In sorted order.
};

class Editor {
 public:
  using Completer = std::function<Completions(std::string_view before_cursor)>;

  explicit Editor(Completer completer);
  Editor(const Editor&) = delete;

  // Returns what was typed or pasted up to Enter. That is empty after Ctrl-C, and nothing after
  // Ctrl-D.
  std::optional<std::string> read(const char* prompt);
  void remember(const std::string& text);  // For Up and Ctrl-R.

 private:
  static unsigned char on_tab(editline* line, int key) noexcept;
  template <bool begins>
  static unsigned char on_paste(editline* line, int key) noexcept;
  static unsigned char on_enter(editline* line, int key) noexcept;
  template <int direction>
  static unsigned char on_arrow(editline* line, int key) noexcept;
  unsigned char recall(int direction);

  unsigned char complete();
  void list(const std::vector<std::string>& words) const;

  Completer completer_;
  std::FILE* screen_;
  bool pasting_ = false;  // True between the terminal's marks around pasted text.
  const char* prompt_ = "";
  std::vector<std::string> past_;  // Oldest first.
  std::size_t recalled_ = 0;       // The entry that Up or Down last showed, or the count of them.
  std::string typed_;              // What the line held before that, which entries must start with.
  std::shared_ptr<void> locale_;
  std::shared_ptr<struct history> history_;
  std::shared_ptr<editline> line_;
};

}  // namespace tutti::detail::prompt
