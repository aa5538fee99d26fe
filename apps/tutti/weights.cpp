#include "weights.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "text.hpp"
#include "tutti/io.hpp"

namespace tutti::app {
namespace {

namespace fs = std::filesystem;

void require_finite(const std::map<std::string, Array>& weights, const std::string& context) {
  for (const auto& [name, array] : weights) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(array.astype(DType::f32).values<float>(), is_finite)) {
      fail(context, ": ", name, " has values that are not finite");
    }
  }
}

}  // namespace

void load_weights(Team& team, const nn::Module& net, const fs::path& path) {
  const auto weights = load_npz(path);
  require_finite(weights, path.string());
  try {
    net.set_weights(team, weights);
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error& error) {
    fail(path.string(), " does not fit this model and data set: ", error.what());
  }
}

void save_weights(Team& team, const nn::Module& net, const fs::path& path) {
  const auto weights = net.weights(team);
  require_finite(weights, "training diverged, so nothing was saved; lower --learning-rate");
  save_npz(path, weights);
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
