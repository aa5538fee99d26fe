#include "io/atomic_file.hpp"

#include <fcntl.h>

#include <atomic>
#include <cstdio>

#include "core/message.hpp"

namespace tutti::detail {

namespace fs = std::filesystem;

AtomicFile::AtomicFile(const fs::path& path) : path_(path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    if (!fs::is_regular_file(path, ignored)) refuse("it is not a regular file");
    path_ = fs::canonical(path, ignored);  // Replace a link's target, not the link.
  }
  static std::atomic<int> drafts = 0;
  draft_ = cat(path_.string(), ".part-", getpid(), '-', drafts++);
  file_ = Descriptor(open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file_) refuse(system_message(errno));
}

AtomicFile::~AtomicFile() { unlink(draft_.c_str()); }

void AtomicFile::write(const void* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t written =
        ::write(file_.get(), static_cast<const char*>(data) + done, bytes - done);
    if (written < 0 && errno != EINTR) refuse(system_message(errno));
    if (written > 0) done += static_cast<std::size_t>(written);
  }
}

void AtomicFile::commit() {
  std::error_code missing;
  if (const auto old = fs::status(path_, missing); !missing) {
    fs::permissions(draft_, old.permissions(), missing);
  }
  // Opened anew, since a library may have put another file under the draft's name.
  const Descriptor draft(open(draft_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!draft || fsync(draft.get()) != 0 || std::rename(draft_.c_str(), path_.c_str()) != 0) {
    refuse(system_message(errno));
  }
}

void AtomicFile::refuse(const std::string& reason) const {
  fail("cannot write ", path_.string(), ": ", reason);
}

}  // namespace tutti::detail
