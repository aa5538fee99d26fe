#include "core/own_descriptor.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cerrno>

#include "core/descriptor.hpp"

namespace tutti::detail {
namespace {

std::pair<dev_t, ino_t> file_behind(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return {status.st_dev, status.st_ino};
}

}  // namespace

OwnDescriptor::OwnDescriptor(int fd) : fd_(fd) {
  if (fd >= 0 && fd <= STDERR_FILENO)
    fd_ = fcntl(Descriptor(fd).get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (fd_ >= 0) file_ = file_behind(fd_);
}

OwnDescriptor::OwnDescriptor(OwnDescriptor&& other) noexcept
    : fd_(std::exchange(other.fd_, -1)), file_(std::move(other.file_)) {}

OwnDescriptor& OwnDescriptor::operator=(OwnDescriptor other) noexcept {
  std::swap(fd_, other.fd_);
  std::swap(file_, other.file_);
  return *this;
}

OwnDescriptor::~OwnDescriptor() {
  if (*this) close(fd_);
}

int OwnDescriptor::get() const { return fd_ >= 0 && file_behind(fd_) == file_ ? fd_ : -1; }

bool OwnDescriptor::write_at(off_t offset, std::string_view bytes) const {
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) == 0 && offset + bytes.size() > size.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  while (!bytes.empty()) {
    const ssize_t wrote = pwrite(get(), bytes.data(), bytes.size(), offset);
    if (wrote < 0 && errno == EINTR) continue;
    if (wrote < 0) return false;
    bytes.remove_prefix(wrote);
    offset += wrote;
  }
  return true;
}

}  // namespace tutti::detail
