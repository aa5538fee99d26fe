// Loads a model's weights from one file, or from a folder of safetensors shards with an index like
//   {"weight_map": {"fc1.weight": "model-00001-of-00002.safetensors", ...}}
#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/paths.hpp"
#include "core/text.hpp"
#include "io/formats.hpp"
#include "tutti/io.hpp"

namespace tutti {
namespace {

using namespace detail;
namespace fs = std::filesystem;

bool starts_as_json(std::string_view start) {
  // A safetensors file starts with a length, whose first byte may be '{' by chance.
  if (starts_as_safetensors(start)) return false;
  if (start.starts_with(byte_order_mark)) start.remove_prefix(byte_order_mark.size());
  const std::size_t first = start.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && start[first] == '{';
}

// Returns a folder's one index or, if it has none, its one safetensors file. Any other path is
// returned as it is.
fs::path entry_of(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) return path;
  for (const char* extension : {".safetensors.index.json", ".safetensors"}) {
    std::vector<std::string> found;
    for (const auto& entry : fs::directory_iterator(path, error)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with('.') && has_extension(name, extension)) found.push_back(name);
    }
    if (error) fail("cannot open ", path.string(), ": ", error.message());
    if (found.size() == 1) return path / found[0];
    if (found.empty()) continue;
    std::ranges::sort(found);
    fail(path.string(), " has both ", found[0], " and ", found[1],
         "; name one, or if they are shards, add their model.safetensors.index.json");
  }
  fail(path.string(), " is a folder with no .safetensors file; name the file of the weights");
}

// Maps each shard's file name to the tensors that the index says it holds.
using Shards = std::map<std::string, std::set<std::string>>;

Shards read_index(Input& input) {
  constexpr std::size_t longest = 100'000'000;
  std::string text, chunk(1 << 16, '\0');
  while (const std::size_t got = input.read_up_to(chunk.data(), chunk.size())) {
    if (text.append(chunk, 0, got).size() > longest)
      input.refuse_as_other("it is too long for an index of shards");
  }
  const auto index = nlohmann::json::parse(text, nullptr, false);
  if (index.is_discarded())
    input.refuse_as_other("its JSON is not valid; copy or download it again");
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object())
    input.refuse_as_other("this is JSON, but has no weight_map, as an index of shards would");
  Shards shards;
  for (const auto& [name, file] : map->get_ref<const nlohmann::json::object_t&>()) {
    const fs::path path =
        fs::path(file.is_string() ? file.get<std::string>() : "").lexically_normal();
    if (path.empty() || path.is_absolute() || *path.begin() == "..")
      input.refuse("the shard of ", name, " must be a file within the index's folder");
    shards[path].insert(name);
  }
  return shards;
}

// The shards lie beside the index or, if that is a link with no shards beside it, beside its
// target.
fs::path folder_of_shards(const fs::path& index, const Shards& shards) {
  std::error_code unknown;
  const bool is_there =
      shards.empty() || fs::exists(index.parent_path() / shards.begin()->first, unknown);
  return (is_there ? index : write_target(index)).parent_path();
}

std::map<std::string, Array> read_shards(Input& index, const fs::path& path, Reading reading) {
  const Shards shards = read_index(index);
  const fs::path folder = folder_of_shards(path, shards);
  for (const auto& [file, names] : shards) {  // Checked first, before gigabytes are read.
    if (std::error_code unknown; !fs::exists(folder / file, unknown))
      index.refuse("its shard ", file, " is missing; put it beside the index");
  }
  std::map<std::string, Array> listed, unlisted;
  for (const auto& [file, names] : shards) {
    std::map<std::string, Array> arrays =
        read_safetensors(*open_input(folder / file, Inflate::never, reading, index.halves));
    for (const std::string& name : names) {
      if (!listed.insert(arrays.extract(name)).inserted)
        index.refuse("it lists ", name, " in ", file,
                     ", which lacks it; they may be of different saves");
    }
    unlisted.merge(arrays);
    if (!arrays.empty())
      index.refuse("several shards hold ", arrays.begin()->first, " against its word");
  }
  listed.merge(unlisted);
  return listed;
}

std::map<std::string, Array> read_model(const fs::path& path, Reading reading, Halves halves) {
  const fs::path file = entry_of(path);
  const auto input = open_input(file, Inflate::never, reading, halves);
  return starts_as_json(input->start()) ? read_shards(*input, file, reading)
                                        : read_safetensors(*input);
}

}  // namespace

std::map<std::string, Array> load_safetensors(const fs::path& path, Halves halves) {
  return read_model(path, Reading::copy, halves);
}

std::map<std::string, Array> map_safetensors(const fs::path& path, Halves halves) {
  return read_model(path, Reading::map, halves);
}

std::vector<fs::path> files_of_weights(const fs::path& path) {
  std::vector<fs::path> files{entry_of(path)};
  const auto input = open_input(files[0], Inflate::never);
  if (!starts_as_json(input->start())) return files;
  const Shards shards = read_index(*input);
  const fs::path folder = folder_of_shards(files[0], shards);
  for (const auto& [file, names] : shards) files.push_back(folder / file);
  return files;
}

std::map<std::string, Array> load_weights(const fs::path& path) {
  if (std::error_code unknown; fs::is_directory(path, unknown)) return load_safetensors(path);
  const std::string start(open_input(path, Inflate::never)->start());
  // The contents decide the format. For a file that is neither, the extension picks the reader that
  // will say what is wrong with it.
  const bool is_safetensors = starts_as_safetensors(start) || starts_as_json(start) ||
                              (has_extension(path, ".safetensors") && !start.starts_with("PK"));
  return is_safetensors ? load_safetensors(path) : load_npz(path);
}

}  // namespace tutti
