// Batch norm and layer norm.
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
    layer.refuse("epsilon must be finite and >= 0, not ", epsilon);
  const auto make = [&](const char* name, double value) {
    return module.parameter(name, {width}, in_dtype(layer.x.dtype, constant_init(value)),
                            layer.line.where);
  };
  return {make("weight", 1), make("bias", 0)};
}

// The arithmetic of batch norm, on [N, C, ...] and on values [C].
class Channels {
 public:
  explicit Channels(const Layer& layer) : line_(layer.line), dims_{layer.x.dims[1]} {
    Dim count = layer.x.dims[0];
    for (std::size_t axis = 2; axis < layer.x.dims.size(); ++axis) {
      others_.push_back(axis);
      dims_.emplace_back(1);
      count = count * layer.x.dims[axis];
    }
    count_ = extent(count, layer.x.dtype, line_.where);
  }

  const Expr& count() const { return count_; }  // of values in a channel
  Expr spread(const Expr& each) const { return reshape(line_(each), dims_); }
  // Zero, not NaN, on a worker without rows, whose gradients must be zero.
  Expr mean(const Expr& x) const {
    return line_(sum(line_(x), others_)) / maximum(line_(count_), 1);
  }

 private:
  Line line_;
  std::vector<Dim> dims_;
  std::vector<std::size_t> others_{0};
  Expr count_;
};

}  // namespace

Expr batch_norm(const Module& module, const Arg& x, double epsilon, double momentum) {
  const Layer layer("batch_norm", x);
  const Line line = layer.line;
  const std::int64_t width = layer.width(1);
  if (!(momentum >= 0 && momentum <= 1))
    layer.refuse("the momentum must be between 0 and 1, not ", momentum);
  const Affine affine = make_affine(module, layer, width, epsilon);
  const auto statistic = [&](const char* name, double value) {
    return module.statistic(name, {width}, in_dtype(layer.x.dtype, constant_init(value)),
                            line.where);
  };
  const Shared running_mean = statistic("running_mean", 0);
  const Shared running_var = statistic("running_var", 1);

  const Channels channels(layer);
  const auto scale_for = [&](const Expr& variance) {
    return line(affine.weight) / sqrt(line(line(variance) + epsilon));
  };
  const auto finish = [&](const Expr& centred, const Expr& scale, const Expr& shift) {
    return line(line(centred) * channels.spread(scale)) + channels.spread(shift);
  };
  if (!module.training())
    return finish(x - channels.spread(running_mean), scale_for(running_var), affine.bias);

  // x is centred on a constant, the rounded mean. `offset` is what the rounding lost, and makes up
  // for the constant in every derivative. The gradient then takes two independent sums over x, not
  // three in a chain.
  const Expr centre = stop_gradient(line(channels.mean(x.value)));
  const Expr centred = x - channels.spread(centre);
  const Expr offset = channels.mean(centred);
  const Expr squares = line(channels.mean(square(line(centred)))) - square(line(offset));
  const Expr variance = where(line(line(squares) < 0), 0, squares);
  const Expr scale = scale_for(variance);
  Expr y = finish(centred, scale, line(affine.bias) - line(offset) * scale);

  // A batch with too few values to estimate a statistic leaves it as it is.
  const Expr& n = channels.count();
  const auto follow = [&](const Shared& running, const Expr& estimate, int fewest) {
    y = module.track(running, line(y), [=](const Expr& old) {
      const Expr next = line(line(old) * (1 - momentum)) + line(estimate) * momentum;
      return where(line(line(n) >= fewest), next, old);
    });
  };
  follow(running_mean, line(centre) + offset, 1);
  follow(running_var, line(variance) * (line(n) / (line(n) - 1)), 2);
  return y;
}

Expr layer_norm(const Module& module, const Arg& x, double epsilon) {
  const Layer layer("layer_norm", x);
  const Line line = layer.line;
  const Affine affine = make_affine(module, layer, layer.width(-1), epsilon);
  // Measured from its first element, a row loses no digits to what all its elements have in common.
  const Expr shifted = x - stop_gradient(line(slice(x, -1, 0, 1)));
  const Expr centred = line(shifted) - mean(line(shifted), -1, true);
  const Expr variance = mean(line(square(line(centred))), -1, true);
  const Expr standard = line(centred) / sqrt(line(line(variance) + epsilon));
  return line(line(standard) * affine.weight) + affine.bias;
}

}  // namespace tutti::nn
