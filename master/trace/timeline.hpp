// Writes one team's logs to a file in the Chrome trace format, for TUTTI_TRACE. The file is valid
// JSON after each command, so it can be read even if the program crashes.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "worker/observation.hpp"

namespace tutti::detail {

class Timeline {
 public:
  // A process empties the file once, and all its teams then share it. Throws Error if it cannot.
  explicit Timeline(const std::string& path);

  // A failure to write ends the timeline with a warning, and leaves the program alone.
  void add(const std::string& command, std::span<const Log> logs);

  // Adds an operation of the master's that ends now, around any commands that it ran.
  void add_operation(const char* name, std::int64_t begin);

 private:
  class File;
  void add_rank(const std::string& command, int rank, const Log& log);
  void add_event(const std::string& fields, int rank, std::int64_t begin, std::int64_t end);

  std::shared_ptr<File> file_;
  int team_;
  int ranks_named_ = 0;
  std::string pending_;
};

}  // namespace tutti::detail
