#include "weights.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string_view>

#include "data/lasagne.hpp"
#include "text.hpp"
#include "tutti/io.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

bool named_safetensors(const fs::path& path) { return path.extension() == ".safetensors"; }

// The contents decide. The name only picks the reader that says what is wrong with any other file.
bool holds_safetensors(const fs::path& path) {
  std::string start(9, '?');
  std::error_code unknown;
  if (fs::is_regular_file(path, unknown)) std::ifstream(path).read(start.data(), start.size());
  if (start.ends_with(std::string_view("\0\0\0\0{", 5))) return true;
  return named_safetensors(path) && !start.starts_with("PK");
}

// Without the counters of batch norm, and the prefixes that DDP and torch.compile add.
Weights from_state_dict(const Weights& state) {
  Weights weights;
  for (const auto& [key, array] : state) {
    if (key.ends_with(".num_batches_tracked")) continue;
    std::string_view name = key;
    while (name.starts_with("module.") || name.starts_with("_orig_mod.")) {
      name.remove_prefix(name.find('.') + 1);
    }
    if (!weights.emplace(name, array).second) fail("it has ", name, " twice");
  }
  return weights;
}

}  // namespace

void require_finite(const Weights& weights, const std::string& context) {
  for (const auto& [name, array] : weights) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(array.astype(DType::f32).values<float>(), is_finite)) {
      fail(context, ": ", name, " has values that are not finite");
    }
  }
}

void load_weights(Team& team, const nn::Module& net, const fs::path& path, WeightLayout layout) {
  const Weights arrays = holds_safetensors(path) ? load_safetensors(path) : load_npz(path);
  if (arrays.contains("tutti-checkpoint")) {
    fail(path.string(), " is a checkpoint, not weights; give it to --checkpoint with --resume, ",
         "and add --save to get its weights");
  }
  require_finite(arrays, path.string());
  try {
    net.set_weights(team, is_positional(arrays) ? name_by_position(net, arrays, layout)
                                                : from_state_dict(arrays));
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error& error) {
    fail(path.string(), " does not fit this model and data set: ", error.what());
  }
}

void save_weights(const Team& team, const nn::Checkpoint& captured, const fs::path& path) {
  Weights weights;
  for (const auto& [name, copies] : captured.variables) weights[name] = copies[0];
  require_finite(weights, "training diverged, so nothing was saved; lower --learning-rate");
  if (team.host() == 0) (named_safetensors(path) ? save_safetensors : save_npz)(path, weights);
}

void require_writable(const fs::path& path) {
  const bool exists = fs::exists(path);
  if (exists && !fs::is_regular_file(path)) {
    fail("cannot write ", path.string(), ": it is not a regular file");
  }
  // Saving makes a new file beside the old one. Only trying tells whether that will work.
  std::string probe = (exists ? fs::canonical(path) : path).string() + ".probe-XXXXXX";
  const int file = mkstemp(probe.data());
  if (file < 0) fail("cannot write ", path.string(), ": ", std::strerror(errno));
  close(file);
  unlink(probe.c_str());
}

}  // namespace tutti::app
