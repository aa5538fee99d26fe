// Runs test code in a child process. A process that has started CUDA cannot fork children that use
// it, so tests start CUDA only in children.
#pragma once

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <functional>
#include <stdexcept>
#include <string>

#include "core/descriptor.hpp"

namespace tutti::test {

inline std::string contents_of(const detail::Descriptor& file) {
  std::string bytes(lseek(file.get(), 0, SEEK_END), '\0');
  if (pread(file.get(), bytes.data(), bytes.size(), 0) < 0) throw std::runtime_error("cannot read");
  return bytes;
}

class Child {
 public:
  explicit Child(const std::function<std::string()>& body) {
    std::fflush(nullptr);
    pid_ = ::fork();
    if (pid_ < 0) throw std::runtime_error("cannot fork");
    if (pid_ > 0) return;
    alarm(120);
    std::string reply;
    try {
      reply = body();
    } catch (const std::exception& error) {
      reply = error.what();
    } catch (...) {
      reply = "an unknown exception";
    }
    _exit(write(reply_.get(), reply.data(), reply.size()) < 0 ? 1 : 0);
  }

  // What the body returned or threw, or "crashed".
  std::string join() const {
    int status = 0;
    if (waitpid(pid_, &status, 0) < 0 || status != 0) return "crashed";
    return contents_of(reply_);
  }

 private:
  detail::Descriptor reply_{memfd_create("reply", MFD_CLOEXEC)};
  pid_t pid_;
};

inline std::string in_child(const std::function<std::string()>& body) { return Child(body).join(); }

// The same, after what it and its own children wrote to standard error.
inline std::string output_of_child(const std::function<std::string()>& body) {
  const detail::Descriptor log(memfd_create("log", MFD_CLOEXEC));
  const std::string reply = in_child([&] {
    dup2(log.get(), STDERR_FILENO);
    return body();
  });
  return contents_of(log) + reply;
}

}  // namespace tutti::test
