#include "outputs.hpp"

#include <cstdlib>
#include <vector>

#include "text.hpp"
#include "weights.hpp"

namespace tutti::app {
namespace {

struct NamedFile {
  std::string flag;
  std::optional<std::filesystem::path> path;
};

bool same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  std::error_code unknown;
  if (std::filesystem::equivalent(a, b, unknown)) return std::filesystem::is_regular_file(a);
  const auto plain = [](const auto& path) {
    return std::filesystem::absolute(path).lexically_normal();
  };
  return plain(a) == plain(b);
}

}  // namespace

void check_outputs_differ(const TrainOptions& options) {
  std::vector<NamedFile> written{{"--save", options.save},
                                 {"--checkpoint", options.checkpoint},
                                 {"--predict", options.predict},
                                 {"--log", options.log}};
  if (const char* trace = std::getenv("TUTTI_TRACE"); trace != nullptr && *trace != '\0')
    written.push_back({"--trace", trace});
  std::vector<NamedFile> taken{{"--init", options.init}};
  if (std::error_code unknown; std::filesystem::is_regular_file(options.dataset, unknown))
    taken.push_back({"--dataset", options.dataset});
  for (const NamedFile& file : written) {
    for (const NamedFile& other : taken) {
      const bool goes_on = file.flag == "--save" && other.flag == "--init";
      if (file.path && other.path && !goes_on && same_file(*file.path, *other.path))
        fail(file.flag, " would overwrite ", file.path->string(), ", which is also given to ",
             other.flag, "; name another file");
    }
    taken.push_back(file);
  }
}

void check_outputs_writable(const TrainOptions& options) {
  for (const auto& path : {options.save, options.checkpoint, options.predict, options.log}) {
    if (path) require_writable(*path);
  }
  if (options.checkpoint && !options.resume && std::filesystem::exists(*options.checkpoint)) {
    fail(options.checkpoint->string(),
         " exists; add --resume to go on from it, or remove it to start again");
  }
}

}  // namespace tutti::app
