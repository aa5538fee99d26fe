// The path at which a file is to be saved, and the hidden side file that tutti keeps beside it.
// That is either the draft of an AtomicFile, or the lock of a FileReservation.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/own_descriptor.hpp"

namespace tutti::detail {

class Destination {
 public:
  // Follows links. Throws Error if the file may not be replaced, or could not be made.
  explicit Destination(const std::filesystem::path& path);
  Destination(const Destination&) = delete;
  ~Destination();  // Removes the side file, unless it has replaced the file.

  // Makes the empty side file ".NAME.tutti-KIND", and holds its flock. Returns false if a live
  // process holds that side file. The kernel releases the lock of a process that was killed, so a
  // side file that it left behind is replaced.
  bool claim(const std::string& kind);
  const OwnDescriptor& side_file() const { return side_file_; }
  const std::string& side_name() const { return side_name_; }
  // Renames the side file over the file. The contents and the name are on the disk when it returns.
  void replace_by_side_file();

  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  // Returns whether `side_name_` still leads to this open file.
  bool is_named(const OwnDescriptor& file) const;

  std::filesystem::path given_;
  OwnDescriptor folder_;
  std::string name_, side_name_;
  std::optional<mode_t> old_mode_;
  OwnDescriptor side_file_;
  // The id of the process that made this. A forked child leaves the side file alone.
  int owner_;
};

}  // namespace tutti::detail
