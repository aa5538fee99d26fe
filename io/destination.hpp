// The place where a file is to be saved, and the hidden files that tutti keeps beside it: the draft
// of a save, and the mark of a reservation.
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
  ~Destination();  // Removes the side file, unless it has taken the file's place.

  // Makes the empty side file ".NAME.tutti-KIND", and holds its flock. False if a live process has
  // one. The kernel releases the lock of one that was killed, so its file is replaced.
  bool claim(const std::string& kind);
  const OwnDescriptor& side_file() const { return side_file_; }
  const std::string& side_name() const { return side_name_; }
  // Renames the side file to the file, so that both are on the disk when it returns.
  void replace_by_side_file();

  [[noreturn]] void refuse(const std::string& reason) const;

 private:
  bool is_named(const OwnDescriptor& file) const;  // By `side_name_`.

  std::filesystem::path given_;
  OwnDescriptor folder_;
  std::string name_, side_name_;
  std::optional<mode_t> old_mode_;
  OwnDescriptor side_file_;
  int owner_;  // A forked child leaves the side file alone.
};

}  // namespace tutti::detail
