// The layers that normalize.
#include <cfloat>

#include "nn/layer.hpp"

namespace tutti::nn {
namespace {

struct Affine {
  Shared weight;
  Shared bias;
};

Affine make_affine(const Module& module, const Layer& layer, std::int64_t width, double epsilon) {
  layer.require_floats();
  if (!std::isfinite(epsilon) || epsilon < 0)
    refuse("epsilon must be finite and >= 0, not ", epsilon);
  const auto make = [&](const char* name, double value) {
    return module.parameter(name, {width}, in_dtype(layer.x.dtype, constant_init(value)));
  };
  return {make("weight", 1), make("bias", 0)};
}

// Converts between batch norm's input, [N, C, ...], and values that are one for each channel, [C].
class Channels {
 public:
  explicit Channels(const Layer& layer) : dims_{layer.x.dims[1]} {
    Dim count = layer.x.dims[0];
    for (std::size_t axis = 2; axis < layer.x.dims.size(); ++axis) {
      others_.push_back(axis);
      dims_.emplace_back(1);
      count = count * layer.x.dims[axis];
    }
    count_ = extent(count, layer.x.dtype);
  }

  // The number of values in each channel.
  const Expr& count() const { return count_; }
  // Reshapes [C] so that it broadcasts against the input.
  Expr spread(const Expr& each) const { return reshape(each, dims_); }
  // The mean of each channel. It is zero, not NaN, on a worker without rows, because that worker's
  // gradients must be zero.
  Expr mean(const Expr& x) const { return sum(x, others_) / maximum(count_, 1); }

 private:
  std::vector<Dim> dims_;
  std::vector<std::size_t> others_{0};  // Every axis but that of the channels.
  Expr count_;
};

}  // namespace

Expr batch_norm(const Module& module, const Arg& x, double epsilon, double momentum) {
  const Layer layer("batch_norm", module, x);
  const std::int64_t width = layer.width(1);
  if (!(momentum >= 0 && momentum <= 1))
    refuse("the momentum must be between 0 and 1, not ", momentum);
  const Affine affine = make_affine(module, layer, width, epsilon);
  const auto statistic = [&](const char* name, double value) {
    return module.statistic(name, {width}, in_dtype(layer.x.dtype, constant_init(value)));
  };
  const Shared running_mean = statistic("running_mean", 0);
  const Shared running_var = statistic("running_var", 1);

  const Channels channels(layer);
  const auto scale_for = [&](const Expr& variance) {
    return affine.weight / sqrt(variance + epsilon);
  };
  const auto finish = [&](const Expr& centred, const Expr& scale, const Expr& shift) {
    return centred * channels.spread(scale) + channels.spread(shift);
  };
  if (!module.training())
    return finish(x - channels.spread(running_mean), scale_for(running_var), affine.bias);

  // For any constant c, with d = x - c and offset = mean(d):
  //   mean(x) = c + offset,   var(x) = mean(d²) - offset²,   x - mean(x) = d - offset.
  // Here c is the rounded mean, so the offset is only what rounding lost, and the variance does not
  // cancel. The identities hold in every derivative, and with c constant the gradient takes two
  // independent sums over x, not three in a chain.
  const Expr centre = stop_gradient(channels.mean(x.value));
  const Expr centred = x - channels.spread(centre);
  const Expr offset = channels.mean(centred);
  const Expr squares = channels.mean(square(centred)) - square(offset);
  const Expr variance = where(squares < 0, 0, squares);
  const Expr scale = scale_for(variance);
  Expr y = finish(centred, scale, affine.bias - offset * scale);

  // A batch with too few values to estimate a statistic leaves it as it is.
  const Expr& n = channels.count();
  const auto follow = [&](const Shared& running, const Expr& estimate, int fewest) {
    y = module.track(running, y, [=, origin = LocationScope::origin()](const Expr& old) {
      const LocationScope location(origin);  // Team::function calls this after the layer returned.
      const Expr next = old * (1 - momentum) + estimate * momentum;
      return where(n >= fewest, next, old);
    });
  };
  follow(running_mean, centre + offset, 1);
  follow(running_var, variance * (n / (n - 1)), 2);  // PyTorch tracks the unbiased variance.
  return y;
}

Expr layer_norm(const Module& module, const Arg& x, double epsilon) {
  const Layer layer("layer_norm", module, x);
  const Affine affine = make_affine(module, layer, layer.width(-1), epsilon);
  return tutti::layer_norm(x, {affine.weight, affine.bias, epsilon});
}

Expr rms_norm(const Module& module, const Arg& x, std::optional<double> epsilon) {
  const Layer layer("rms_norm", module, x);
  layer.require_floats();
  const Shared weight =
      module.parameter("weight", {layer.width(-1)}, in_dtype(layer.x.dtype, constant_init(1)));
  const double usual = layer.x.dtype == DType::f32 ? FLT_EPSILON : DBL_EPSILON;
  return tutti::rms_norm(x, {.weight = weight, .epsilon = epsilon.value_or(usual)});
}

Expr group_norm(const Module& module, const Arg& x, std::int64_t groups, double epsilon) {
  const Layer layer("group_norm", module, x);
  const Affine affine = make_affine(module, layer, layer.width(1), epsilon);
  return tutti::group_norm(x, groups, {affine.weight, affine.bias, epsilon});
}

}  // namespace tutti::nn
