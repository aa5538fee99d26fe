// Writes a file so that its name always leads to either the old contents or the whole of the new.
// The new contents go to a hidden temporary file, the draft, which `commit` renames over the file.
// A draft that is not committed is removed.
#pragma once

#include <cstddef>

#include "io/destination.hpp"

namespace tutti::detail {

class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);

  void write(const void* data, std::size_t bytes);  // Appends to the draft.
  // Returns the draft itself, for a writer that must seek and so cannot use `write`.
  const OwnDescriptor& draft() const { return destination_.side_file(); }
  void commit() { destination_.replace_by_side_file(); }

  // Throws an Error that names the file.
  [[noreturn]] void refuse(const std::string& reason) const { destination_.refuse(reason); }

 private:
  Destination destination_;
  off_t size_ = 0;
};

}  // namespace tutti::detail
