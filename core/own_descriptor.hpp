// A file descriptor that tutti keeps open inside the user's program, and guards against two
// hazards:
// - If the program has closed a standard stream, a new descriptor gets its number, and what the
//   program prints would land in tutti's file. So the descriptor is moved to a higher number.
// - The program may close descriptors that it does not know, as daemons do, and open its own files
//   under their numbers. What tutti writes would land in those. So each use checks the inode.
#pragma once

#include <sys/types.h>

#include <string_view>

#include <utility>

namespace tutti::detail {

class OwnDescriptor {
 public:
  // Takes ownership of `fd`. If that is -1, errno is left as it is for the caller to report.
  explicit OwnDescriptor(int fd = -1);
  OwnDescriptor(OwnDescriptor&& other) noexcept;
  OwnDescriptor& operator=(OwnDescriptor other) noexcept;
  ~OwnDescriptor();

  int get() const;  // Returns -1 once the number stands for another file, or for none.
  explicit operator bool() const { return get() >= 0; }

  // Writes all the bytes, or sets errno and returns false. A write beyond `ulimit -f` gives EFBIG,
  // where the system call would end the program with SIGXFSZ.
  bool write_at(off_t offset, std::string_view bytes) const;

 private:
  int fd_;
  std::pair<dev_t, ino_t> file_{};
};

}  // namespace tutti::detail
