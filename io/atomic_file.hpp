// Writing a file so that its name always holds the old contents or the new, whole. The new ones go
// to a draft, which is discarded unless it is committed.
#pragma once

#include <cstddef>

#include "io/destination.hpp"

namespace tutti::detail {

class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);

  void write(const void* data, std::size_t bytes);                         // Appends.
  const OwnDescriptor& draft() const { return destination_.side_file(); }  // In place of `write`.
  void commit() { destination_.replace_by_side_file(); }

  [[noreturn]] void refuse(const std::string& reason) const { destination_.refuse(reason); }

 private:
  Destination destination_;
  off_t size_ = 0;
};

}  // namespace tutti::detail
