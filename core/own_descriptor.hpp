// A descriptor that tutti keeps open inside someone else's program.
//
// The program may have closed a standard stream, whose number a new descriptor would then get: what
// it printed would land in our file. It may also close descriptors that it does not know, as
// daemons do, and open its own files under their numbers: what we wrote would land in those.
#pragma once

#include <sys/types.h>

#include <string_view>

#include <utility>

namespace tutti::detail {

class OwnDescriptor {
 public:
  // Takes over `fd`, under another number if it has that of a standard stream. Keeps errno for -1.
  explicit OwnDescriptor(int fd = -1);
  OwnDescriptor(OwnDescriptor&& other) noexcept;
  OwnDescriptor& operator=(OwnDescriptor other) noexcept;
  ~OwnDescriptor();

  int get() const;  // -1 once the number stands for another file, or for none.
  explicit operator bool() const { return get() >= 0; }

  // Writes all of it, or sets errno and returns false. Beyond `ulimit -f` that is EFBIG, where the
  // system call would end the program with SIGXFSZ.
  bool write_at(off_t offset, std::string_view bytes) const;

 private:
  int fd_;
  std::pair<dev_t, ino_t> file_{};
};

}  // namespace tutti::detail
