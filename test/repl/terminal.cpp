#include "test/repl/terminal.hpp"

#include <poll.h>
#include <pty.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace tutti::test {

Terminal::Terminal(const Scratch& home, const std::string& command) {
  const winsize size{24, 200, 0, 0};
  child_ = forkpty(&terminal_, nullptr, nullptr, &size);
  REQUIRE(child_ >= 0);
  if (child_ != 0) return;
  std::signal(SIGINT, SIG_DFL);
  const std::string script = "export TERM=xterm HOME=$PWD; " + command;
  if (chdir(home.path().c_str()) == 0)
    execl("/bin/sh", "sh", "-c", script.c_str(), TUTTI_COMMAND, nullptr);
  _exit(127);
}

Terminal::~Terminal() {
  if (child_ > 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
  close(terminal_);
}

void Terminal::type(const std::string& keys) const {
  REQUIRE(write(terminal_, keys.data(), keys.size()) == std::ssize(keys));
}

bool Terminal::read_more() {
  pollfd event{terminal_, POLLIN, 0};
  REQUIRE_MESSAGE(poll(&event, 1, 120'000) == 1, "it has gone quiet after:\n", screen);
  char buffer[4096];
  const ssize_t got = read(terminal_, buffer, sizeof buffer);
  std::remove_copy(buffer, buffer + std::max<ssize_t>(got, 0), std::back_inserter(screen), '\r');
  return got > 0;
}

std::string Terminal::expect(const std::string& words) {
  while (screen.find(words) == std::string::npos)
    REQUIRE_MESSAGE(read_more(), "it ended without '", words, "' after:\n", screen);
  std::string before = screen.substr(0, screen.find(words));
  screen.erase(0, before.size() + words.size());
  return before;
}

void Terminal::enter(const std::string& keys) {
  expect("(tutti) ");
  for (termios mode{}; tcgetattr(terminal_, &mode) == 0 && (mode.c_lflag & ICANON) != 0;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  type(keys);
}

int Terminal::status() {
  while (read_more()) {
  }
  int status = 0;
  waitpid(std::exchange(child_, -1), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace tutti::test
