// Works out which file a path leads to, through links. The functions are inline because the command
// uses them too, and it links only to the public API.
#pragma once

#include <filesystem>

namespace tutti::detail {

// Returns the file that a write to `path` would make or replace. It follows every link, even one
// whose target does not exist yet. The result is a link only if the links form a loop.
inline std::filesystem::path write_target(std::filesystem::path path) {
  namespace fs = std::filesystem;
  constexpr int most_links = 40;  // As in Linux.
  std::error_code error;
  path = fs::absolute(path, error);
  for (int links = 0; links < most_links && fs::is_symlink(path, error); ++links)
    path = path.parent_path() / fs::read_symlink(path, error);
  const fs::path folder = fs::canonical(path.parent_path(), error);
  return error ? path : folder / path.filename();
}

// Returns whether writing to one path would replace the other. That is never so for a device such
// as /dev/null.
inline bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::exists(a, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  const fs::path first = write_target(a), second = write_target(b);
  return first == second || (first.filename() == second.filename() &&
                             fs::equivalent(first.parent_path(), second.parent_path(), error));
}

}  // namespace tutti::detail
