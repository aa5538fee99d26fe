#include "weights.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "outputs.hpp"
#include "resume.hpp"
#include "text.hpp"

namespace tutti::app {

namespace {

// Whether the levels of `name` are among those of `key`, in order, as they are in a wrapped model.
bool has_levels_of(std::string_view key, std::string_view name) {
  const std::string within = cat('.', key, '.');
  std::size_t at = 0;
  for (const auto level : std::views::split(name, '.')) {
    at = within.find(cat('.', std::string_view(&*level.begin(), std::ranges::distance(level)), '.'),
                     at);
    if (at++ == std::string::npos) return false;
  }
  return true;
}

}  // namespace

void require_finite(const Weights& weights, const std::string& context) {
  for (const auto& [name, array] : weights) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    const Array floats = array.dtype() == DType::f32 ? array : array.astype(DType::f32);
    if (!std::ranges::all_of(floats.values<float>(), is_finite)) {
      fail(context, ": ", name, " has values that are not finite");
    }
  }
}

Weights read_init(const TrainOptions& options) {
  const std::filesystem::path& path = *options.init;
  Weights arrays = load_weights(path);
  if (arrays.contains("tutti-checkpoint")) {
    fail(path.string(), " is a checkpoint, not weights; give it to --checkpoint with --resume, ",
         "and add --save to get its weights");
  }
  require_finite(arrays, path.string());
  return arrays;
}

// Every model's last variable is the bias of its classes. If the weights have none like it, they do
// not fit, as start_from_weights will say.
std::int64_t classes_for(const Weights& weights, const Dataset& data, const TrainOptions& options) {
  const nn::Module net;
  find_model(options.model)
      .logits(net, Trainer::samples_of(Trainer::input_like(data.train.x)),
              {data.classes, false, options.mixture});
  const std::vector<Shared> variables = net.variables();
  auto bias = weights.find(cat("arr_", variables.size() - 1));
  for (auto at = weights.begin(); at != weights.end(); ++at) {
    if (has_levels_of(at->first, variables.back().name()) &&
        (bias == weights.end() || at->first.size() < bias->first.size()))
      bias = at;
  }
  if (bias == weights.end() || bias->second.shape().size() != 1) return data.classes;
  if (bias->second.size() < data.classes) {
    fail(options.init->string(), " does not fit this model and data set: its ", bias->first,
         " has ", bias->second.size(), " classes, but the labels have ", data.classes);
  }
  return bias->second.size();
}

void start_from_weights(Trainer& trainer, const Weights& weights, const TrainOptions& options) {
  const std::filesystem::path& path = *options.init;
  try {
    trainer.net().set_weights(trainer.team(), weights, options.init_layout);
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
