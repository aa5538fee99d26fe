#include "master/process/fork_safety.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "core/descriptor.hpp"

namespace tutti::detail {
namespace {

std::vector<int> open_descriptors() {
  std::vector<int> found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
    found.push_back(std::atoi(entry.path().filename().c_str()));
  return found;
}

bool holds_lock(int fd) {
  std::ifstream info("/proc/self/fdinfo/" + std::to_string(fd));
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("lock:")) return true;
  }
  return false;
}

// A copy of a descriptor shares its position and its flock with the original. One that is opened
// anew shares neither. Writers that do not append must share a position, or they would overwrite
// each other, so theirs is given up only for a lock that is held already.
void reopen(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  const bool writes_in_turn = (flags & O_ACCMODE) != O_RDONLY && (flags & O_APPEND) == 0;
  if (writes_in_turn && !holds_lock(fd)) return;
  const std::string path = "/proc/self/fd/" + std::to_string(fd);
  const Descriptor own(
      open(path.c_str(), flags & (O_ACCMODE | O_APPEND | O_DIRECT | O_SYNC | O_PATH)));
  if (!own) return;
  lseek(own.get(), lseek(fd, 0, SEEK_CUR), SEEK_SET);
  dup3(own.get(), fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
}

}  // namespace

void stop_openmp_threads() {
  // A library may have brought a copy of its own, whose symbols the program does not see.
  std::vector<std::string> libraries;
  const auto note = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    if (std::string_view(library->dlpi_name).find("libgomp") != std::string_view::npos)
      static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(note, &libraries);
  for (const std::string& path : libraries) {
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    constexpr int omp_pause_soft = 1;
    if (void* pause = dlsym(library, "omp_pause_resource_all"))
      reinterpret_cast<int (*)(int)>(pause)(omp_pause_soft);
    dlclose(library);
  }
}

void detach_descriptors(int keep) {
  const std::vector<int> inherited = open_descriptors();
  const Descriptor nothing(open("/", O_PATH | O_CLOEXEC));
  for (const int fd : inherited) {
    struct stat status{};
    if (fd <= STDERR_FILENO || fd == keep || fstat(fd, &status) != 0) continue;
    // A pipe or socket that stayed open here would never show its other end that the master closed
    // it. Its number stays taken, so that a stale use fails and reaches no other file.
    if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode)) dup3(nothing.get(), fd, O_CLOEXEC);
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) reopen(fd);
  }
}

}  // namespace tutti::detail
