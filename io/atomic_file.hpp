// Writing a file so that its name always holds the old contents or the new, whole.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "core/descriptor.hpp"

namespace tutti::detail {

class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();  // Discards the draft unless it was committed.

  // The draft lies beside the file. A library may write it by name in place of `write`.
  const std::filesystem::path& draft() const { return draft_; }
  void write(const void* data, std::size_t bytes);
  void commit();

  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  std::filesystem::path path_;
  std::filesystem::path draft_;
  Descriptor file_;
};

}  // namespace tutti::detail
