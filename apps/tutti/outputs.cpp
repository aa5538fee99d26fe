#include "outputs.hpp"

#include <sys/resource.h>

#include <cstdlib>
#include <vector>

#include "core/paths.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

struct NamedFile {
  std::string role;
  std::optional<fs::path> path;
};

std::vector<NamedFile> outputs_of(const TrainOptions& options) {
  std::vector<NamedFile> outputs{{"--save", options.save},
                                 {"--checkpoint", options.checkpoint},
                                 {"--predict", options.predict},
                                 {"--log", options.log}};
  if (const char* trace = std::getenv("TUTTI_TRACE"); trace != nullptr && *trace != '\0')
    outputs.push_back({"--trace", trace});
  return outputs;
}

void require_distinct(const NamedFile& output, const NamedFile& other) {
  if (!output.path || !other.path || !detail::is_same_file(*output.path, *other.path)) return;
  fail(output.role, " would overwrite ", output.path->string(), ", which is also ",
       other.role.starts_with("--") ? "given to " : "", other.role, "; name another file");
}

// What --init may read besides the file that it names.
std::vector<fs::path> shards_of(const fs::path& init) {
  std::error_code unknown;
  const bool is_folder = fs::is_directory(init, unknown);
  std::vector<fs::path> files;
  if (!is_folder && !detail::has_extension(init, ".json")) return files;
  for (const fs::path& file :
       fs::directory_iterator(is_folder ? init : fs::absolute(init).parent_path(), unknown)) {
    if (detail::has_extension(file, ".safetensors") || detail::has_extension(file, ".index.json"))
      files.push_back(file);
  }
  return files;
}

}  // namespace

void check_outputs_differ(const TrainOptions& options) {
  std::vector<NamedFile> taken{{"--init", options.init},
                               {"the standard output", "/dev/stdout"},
                               {"the standard error", "/dev/stderr"}};
  if (options.repl) taken.push_back({"the standard input", "/dev/stdin"});
  if (detail::has_extension(options.dataset, ".npz"))
    taken.push_back({"--dataset", options.dataset});
  for (const fs::path& shard : options.init ? shards_of(*options.init) : std::vector<fs::path>())
    taken.push_back({"in the model that --init reads", shard});
  for (const NamedFile& output : outputs_of(options)) {
    for (const NamedFile& other : taken) {
      if (output.role != "--save" || other.role != "--init") require_distinct(output, other);
    }
    taken.push_back(output);
  }
}

void check_no_output_is(const fs::path& data_file, const TrainOptions& options) {
  for (const NamedFile& output : outputs_of(options))
    require_distinct(output, {"a file of the data set", data_file});
}

std::vector<FileReservation> reserve_outputs(const TrainOptions& options) {
  std::vector<FileReservation> reservations;
  for (const auto& path : {options.save, options.checkpoint, options.predict, options.log}) {
    if (path) reservations.emplace_back(*path);
  }
  if (options.checkpoint && !options.resume && fs::exists(*options.checkpoint)) {
    fail(options.checkpoint->string(),
         " exists; add --resume to go on from it, or remove it to start again");
  }
  return reservations;
}

void check_room(const fs::path& path, const std::vector<Shared>& variables) {
  std::uintmax_t bytes = 0;
  for (const Shared& variable : variables) {
    std::uintmax_t size = sizeof(float);  // Only a few counters are larger.
    for (const Dim& dim : variable.dims()) size *= dim.fixed().value();
    bytes += size;
  }
  const auto require = [&](std::uintmax_t room, const char* bound) {
    if (bytes > room)
      fail("cannot write ", path.string(), ": it will take ", bytes, " bytes, but ", bound, ' ',
           room);
  };
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0)
    require(limit.rlim_cur, "`ulimit -f` allows only");
  std::error_code unknown;
  const fs::space_info disk = fs::space(detail::write_target(path).parent_path(), unknown);
  if (!unknown && disk.capacity > 0)
    require(disk.free, "its disk has room for only");  // Some give no figures.
}

bool try_to_write(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const Error& error) {
    warn(error.what());
    return false;
  }
}

}  // namespace tutti::app
