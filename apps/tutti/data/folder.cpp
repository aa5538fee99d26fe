#include "data/folder.hpp"

#include "outputs.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

// Throws Error if the system cannot tell, as in a folder that we may not read.
fs::file_status status_of(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) fail("cannot look for ", path.string(), ": ", error.message());
  return status;
}

// Some unpackers turn "-idx" into ".idx", and put the file in a folder of its old name.
std::optional<fs::path> find_file(const fs::path& folder, const std::string& name) {
  std::string dotted = name;
  if (const auto dash = name.find("-idx"); dash != std::string::npos) dotted[dash] = '.';
  const std::string capitals =
      name.ends_with(".bin") ? fs::path(name).replace_extension(".BIN").string() : name;
  for (const fs::path& parent : {folder, folder / name}) {
    for (const std::string& spelling : {name, dotted, capitals, name + ".gz", dotted + ".gz",
                                        name + ".GZ", dotted + ".GZ", capitals + ".GZ"}) {
      const fs::file_status status = status_of(parent / spelling);
      if (fs::exists(status) && !fs::is_directory(status)) return parent / spelling;
    }
  }
  return std::nullopt;
}

}  // namespace

Folder::Folder(const TrainOptions& options, const Layout& layout) : options_(options) {
  const fs::path root = options.data_dir.value_or("/usr/share/datasets/" + options.dataset);
  if (fs::is_regular_file(status_of(root))) {
    fail(root.string(), " is a file; give --data-dir the folder that has ", layout.first_file,
         ", after unpacking any tar archive");
  }
  // The root comes last: MNIST and Fashion-MNIST share their files' names, but not their folders'.
  auto folders = map_to_vector(layout.subfolders, [&](const auto& name) { return root / name; });
  folders.push_back(root);
  for (const fs::path& folder : folders) {
    if (find_file(folder, layout.first_file)) {
      path_ = folder;
      return;
    }
  }
  const std::string cause = cat("cannot find ", layout.first_file, " in ", root.string());
  for (const auto& [file, remedy] : layout.mistakes) {
    if (fs::exists(status_of(root / file))) fail(cause, ", only ", file, "; ", remedy);
  }
  fail(cause, " or its usual subfolders; ", layout.remedy,
       ", or give the folder that has it with --data-dir");
}

fs::path Folder::operator/(const std::string& name) const {
  const auto file = find_file(path_, name);
  if (!file) fail("cannot find ", name, " in ", path_.string(), "; put it beside the other files");
  check_no_output_is(*file, options_);
  return *file;
}

}  // namespace tutti::app
