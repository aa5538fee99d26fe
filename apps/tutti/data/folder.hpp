// Finding a published data set's files, however they were downloaded and unpacked.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "options.hpp"

namespace tutti::app {

// How a data set lies on disk.
struct Layout {
  std::string first_file;               // It marks the folder that holds all the files.
  std::vector<std::string> subfolders;  // Where it usually lies, in order of preference.

  // Other forms of the data set, which cannot be read, and what to do on finding one.
  struct Mistake {
    std::string file;
    std::string remedy;
  };
  std::vector<Mistake> mistakes;
  std::string remedy;  // What to do if nothing is found.
};

class Folder {
 public:
  // Looks in --data-dir, or else in /usr/share/datasets/NAME. Throws Error if the set is not there.
  Folder(const TrainOptions& options, const Layout& layout);

  // Finds a file under any of its spellings. Throws Error if it is missing, or the run would write
  // it.
  std::filesystem::path operator/(const std::string& name) const;

 private:
  const TrainOptions& options_;
  std::filesystem::path path_;
};

}  // namespace tutti::app
