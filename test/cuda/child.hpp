// A process that has started CUDA cannot fork users of it, so tests start it only in children.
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
    std::string reply(lseek(reply_.get(), 0, SEEK_END), '\0');
    return pread(reply_.get(), reply.data(), reply.size(), 0) < 0 ? "crashed" : reply;
  }

 private:
  detail::Descriptor reply_{memfd_create("reply", MFD_CLOEXEC)};
  pid_t pid_;
};

inline std::string in_child(const std::function<std::string()>& body) { return Child(body).join(); }

}  // namespace tutti::test
