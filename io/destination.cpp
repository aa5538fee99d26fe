#include "io/destination.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "core/descriptor.hpp"
#include "core/message.hpp"
#include "core/paths.hpp"
#include "core/process.hpp"
#include "tutti/io.hpp"

namespace tutti::detail {

Destination::Destination(const std::filesystem::path& path) : given_(path), owner_(process_id()) {
  if (std::error_code unknown; exists(path, unknown) && !is_regular_file(path, unknown))
    refuse("it is not a regular file");
  const std::filesystem::path target = write_target(path);
  name_ = target.filename();
  folder_ = OwnDescriptor(open(target.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder_) refuse(system_message(errno));
  struct stat old{};
  if (fstatat(folder_.get(), name_.c_str(), &old, 0) != 0) {
    if (errno != ENOENT) refuse(system_message(errno));
    return;
  }
  // A rename would replace even a read-only file, so that is checked here. The mode bits are
  // checked too, since they show what the owner meant even when root may write anything.
  if ((old.st_mode & 0222) == 0 || faccessat(folder_.get(), name_.c_str(), W_OK, AT_EACCESS) != 0)
    refuse("it is read-only; make it writable, or name another file");
  old_mode_ = old.st_mode & 0777;
}

Destination::~Destination() {
  if (owner_ == process_id() && is_named(side_file_))
    unlinkat(folder_.get(), side_name_.c_str(), 0);
}

bool Destination::is_named(const OwnDescriptor& file) const {
  struct stat ours{}, named{};
  return fstat(file.get(), &ours) == 0 &&
         fstatat(folder_.get(), side_name_.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         ours.st_ino == named.st_ino;
}

// Only the process that holds a side file's lock may remove the file. So once this process has the
// lock, and the name still leads to that file, the file stays its own.
bool Destination::claim(const std::string& kind) {
  // A longer name is hashed, to stay within NAME_MAX.
  constexpr std::size_t longest_kept = 100;
  const bool fits = name_.size() <= longest_kept;
  side_name_ =
      '.' + (fits ? name_ : std::to_string(std::hash<std::string>()(name_))) + ".tutti-" + kind;
  const auto open_side = [&](int flags) {
    return OwnDescriptor(openat(folder_.get(), side_name_.c_str(),
                                flags | O_RDWR | O_NOFOLLOW | O_CLOEXEC, old_mode_.value_or(0666)));
  };
  for (int attempt = 0; attempt < 100; ++attempt) {
    OwnDescriptor file = open_side(O_CREAT | O_EXCL);
    const bool is_new = static_cast<bool>(file);
    if (!is_new && errno != EEXIST) refuse(system_message(errno));
    if (!is_new) file = open_side(0);
    if (!file && errno == ENOENT) continue;
    // Any other failure of flock means a file system without locks, where the claim goes ahead.
    if (!file || (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)) return false;
    if (!is_named(file)) continue;
    if (is_new) {
      side_file_ = std::move(file);
      return true;
    }
    if (unlinkat(folder_.get(), side_name_.c_str(), 0) != 0) return false;
  }
  return false;
}

void Destination::replace_by_side_file() {
  if (old_mode_) fchmod(side_file_.get(), *old_mode_);  // Restores what the umask took away.
  if (fsync(side_file_.get()) != 0) refuse(system_message(errno));
  if (!is_named(side_file_)) refuse("another program has removed its draft, " + side_name_);
  if (renameat(folder_.get(), side_name_.c_str(), folder_.get(), name_.c_str()) != 0)
    refuse(system_message(errno));
  // The new name is stored in the folder, so sync that too. Not every folder allows it.
  fsync(Descriptor(openat(folder_.get(), ".", O_RDONLY | O_CLOEXEC)).get());
}

void Destination::refuse(const std::string& reason) const {
  fail("cannot write ", given_.string(), ": ", reason);
}

}  // namespace tutti::detail

namespace tutti {

FileReservation::FileReservation(const std::filesystem::path& path) {
  const auto destination = std::make_shared<detail::Destination>(path);
  if (!destination->claim("lock")) {
    destination->refuse("a run that has not ended is writing it, and holds " +
                        destination->side_name() + "; wait for that run, or name another file");
  }
  held_ = destination;
}

}  // namespace tutti
