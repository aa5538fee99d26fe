// Where a path leads. The command uses these too, so they need no linking.
#pragma once

#include <filesystem>

namespace tutti::detail {

// The file that a write to `path` would make or replace, through every link, even one whose target
// does not exist yet. Only a loop of links leaves a link.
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

// Whether writing one would replace the other. A device, such as /dev/null, may serve many.
inline bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::exists(a, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  const fs::path first = write_target(a), second = write_target(b);
  return first == second || (first.filename() == second.filename() &&
                             fs::equivalent(first.parent_path(), second.parent_path(), error));
}

}  // namespace tutti::detail
