#include "device/cuda/claim.hpp"

#include <fcntl.h>

#include <cerrno>
#include <map>
#include <mutex>

namespace tutti::detail::cuda {
namespace {

// The file stays open, since to close it would end all of this process's claims.
int file_of_claims(const std::filesystem::path& folder) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, int> files;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = files.try_emplace(folder, -1);
  if (std::error_code ignored; is_new && !folder.empty()) {
    std::filesystem::create_directories(folder, ignored);
    entry->second = open((folder / "claims").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  }
  return entry->second;
}

}  // namespace

Claim::Claim(const std::filesystem::path& folder, const std::string& key)
    : file_(file_of_claims(folder)),
      byte_(static_cast<off_t>(std::hash<std::string>{}(key) >> 2)) {}

bool Claim::take() const { return set(F_WRLCK) || (errno != EAGAIN && errno != EACCES); }
void Claim::release() const { set(F_UNLCK); }

bool Claim::set(short type) const {
  struct flock range{};
  range.l_type = type;
  range.l_start = byte_;
  range.l_len = 1;
  return fcntl(file_, F_SETLK, &range) == 0;
}

}  // namespace tutti::detail::cuda
