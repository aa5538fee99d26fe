#include "outputs.hpp"

#include <sys/resource.h>

#include <vector>

#include "core/paths.hpp"
#include "text.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

std::vector<NamedFile> outputs_of(const TrainOptions& options) {
  std::vector<NamedFile> outputs{{"--save", options.save},
                                 {"--checkpoint", options.checkpoint},
                                 {"--predict", options.predict},
                                 {"--log", options.log}};
  if (const std::string trace = options.team.trace.value_or(""); !trace.empty())
    outputs.push_back({"--trace", trace});
  return outputs;
}

// Returns the files that --init reads. An error is dropped here, since loading them will report it.
std::vector<fs::path> files_of_init(const TrainOptions& options) try {
  return options.init ? files_of_weights(*options.init) : std::vector<fs::path>();
} catch (const Error&) {
  return {*options.init};
}

}  // namespace

void require_distinct(const NamedFile& output, const NamedFile& other) {
  if (!output.path || !other.path || !detail::is_same_file(*output.path, *other.path)) return;
  fail(output.role, " would overwrite ", output.path->string(), ", which is also ",
       other.role.starts_with("--") ? "given to " : "", other.role, "; name another file");
}

std::vector<fs::path> inputs_of(const TrainOptions& options) {
  std::vector<fs::path> inputs = files_of_init(options);
  inputs.emplace_back(options.dataset);
  return inputs;
}

fs::path unused_name(const fs::path& path, const std::string& tag) {
  fs::path name = path;
  for (int number = 1; fs::exists(name); ++number) {
    name.replace_filename(cat(path.stem().string().substr(0, 200), '-', tag,
                              number > 1 ? cat('-', number) : "", path.extension().string()));
  }
  return name;
}

void check_outputs_differ(const TrainOptions& options) {
  std::vector<NamedFile> taken{{"the standard output", "/dev/stdout"},
                               {"the standard error", "/dev/stderr"}};
  if (options.repl) taken.push_back({"the standard input", "/dev/stdin"});
  if (detail::has_extension(options.dataset, ".npz"))
    taken.push_back({"--dataset", options.dataset});
  const std::vector<fs::path> weights = files_of_init(options);
  for (const fs::path& file : weights)
    taken.push_back({weights.size() == 1 ? "--init" : "in the model that --init reads", file});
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
  // Some file systems give no figures, and report a capacity of 0.
  if (!unknown && disk.capacity > 0) require(disk.free, "its disk has room for only");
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
