#include "repl/history.hpp"

#include <fcntl.h>
#include <histedit.h>
#include <sys/file.h>

#include <cstdlib>
#include <memory>

#include "core/descriptor.hpp"
#include "core/message.hpp"

namespace tutti::detail::prompt {
namespace {

// The file, in libedit's format, locked and read. Without $HOME it is empty, and cannot be saved.
class HistoryFile {
 public:
  HistoryFile() {
    if (!lines_) fail("out of memory for the prompt's history");
    flock(lock_.get(), LOCK_EX);
    apply(H_SETSIZE, 1000);
    apply(H_SETUNIQUE, 1);
    apply(H_LOAD, path_.c_str());
  }

  std::vector<std::string> lines() {
    std::vector<std::string> all;
    for (bool more = apply(H_LAST); more; more = apply(H_PREV)) all.emplace_back(event_.str);
    return all;
  }
  void add(const std::string& text) {
    apply(H_ENTER, text.c_str());
    apply(H_SAVE, path_.c_str());
  }

 private:
  static std::string path() {
    const char* home = std::getenv("HOME");
    return home != nullptr && *home != '\0' ? cat(home, "/.tutti_history") : "";
  }
  bool apply(int operation, auto... argument) {
    return ::history(lines_.get(), &event_, operation, argument...) >= 0;
  }

  std::string path_ = path();
  Descriptor lock_{open(path_.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600)};
  std::unique_ptr<History, decltype(&history_end)> lines_{history_init(), history_end};
  HistEvent event_{};
};

}  // namespace

std::vector<std::string> read_history() { return HistoryFile().lines(); }
void add_to_history(const std::string& text) { HistoryFile().add(text); }

}  // namespace tutti::detail::prompt
