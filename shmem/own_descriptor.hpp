// Descriptors that the program must never write to by mistake.
#pragma once

#include <fcntl.h>

#include "core/descriptor.hpp"

namespace tutti::detail {

// Takes over `fd`, under another number if it has that of a standard stream. It would in a program
// that has closed one, and whatever that program printed would land in it.
inline Descriptor own_descriptor(int fd) {
  Descriptor given(fd);
  if (!given || fd > STDERR_FILENO) return given;
  return Descriptor(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

}  // namespace tutti::detail
