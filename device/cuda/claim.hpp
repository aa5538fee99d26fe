// The workers of a host want the same kernels at the same time, and the first to claim one compiles
// it. A claim is a lock on one byte of a file in the cache, so it ends with its process.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>

namespace tutti::detail::cuda {

class Claim {
 public:
  Claim(const std::filesystem::path& folder, const std::string& key);

  // False if another process has it. Where nothing can be locked, every process gets it.
  bool take() const;
  void release() const;

 private:
  bool set(short type) const;

  int file_;
  off_t byte_;
};

}  // namespace tutti::detail::cuda
