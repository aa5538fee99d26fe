#include "weights.hpp"

#include <algorithm>
#include <cmath>

#include "outputs.hpp"
#include "resume.hpp"
#include "text.hpp"

namespace tutti::app {

using Weights = std::map<std::string, Array>;

void require_finite(const Weights& weights, const std::string& context) {
  for (const auto& [name, array] : weights) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    const Array floats = array.dtype() == DType::f32 ? array : array.astype(DType::f32);
    if (!std::ranges::all_of(floats.values<float>(), is_finite)) {
      fail(context, ": ", name, " has values that are not finite");
    }
  }
}

void start_from_weights(Trainer& trainer, const TrainOptions& options) {
  const std::filesystem::path& path = *options.init;
  const Weights arrays = load_weights(path);
  if (arrays.contains("tutti-checkpoint")) {
    fail(path.string(), " is a checkpoint, not weights; give it to --checkpoint with --resume, ",
         "and add --save to get its weights");
  }
  require_finite(arrays, path.string());
  try {
    trainer.net().set_weights(trainer.team(), arrays, options.init_layout);
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error& error) {
    fail(path.string(), " does not fit this model and data set: ", error.what());
  }
}

bool save_weights(Trainer& trainer, const TrainOptions& options,
                  const std::filesystem::path& path) {
  Weights weights;
  for (const auto& [name, copies] :
       capture_run(trainer, trainer.net().variables(), options).variables)
    weights[name] = copies[0];
  require_finite(weights, "training diverged, so nothing was saved; lower --learning-rate");
  const auto save = detail::has_extension(path, ".safetensors") ? save_safetensors : save_npz;
  return trainer.team().host() != 0 || try_to_write([&] { save(path, weights); });
}

}  // namespace tutti::app
