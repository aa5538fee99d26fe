// Images stay channels-last from layer to layer, and pooling takes in the relu before it.
#include <doctest/doctest.h>

#include "compile/definition.hpp"
#include "test/compile/transposes.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail {
namespace {

// How many loads transpose a whole batch of images. Transposing a bias costs nothing.
int transposed_batches(const Schedule& schedule) {
  int count = 0;
  for (const Step& step : schedule.steps) {
    const auto* fused = step.computes<op::Fused>();
    if (fused == nullptr) continue;
    for (const op::Fused::Value& value : fused->values) {
      const int input = transposed_input(value);
      if (input < 0) continue;
      const Dims& dims = schedule.views[step.inputs[input]].dims;
      count += dims.size() == 4 && !dims[0].fixed() ? 1 : 0;
    }
  }
  return count;
}

Schedule training_step(int blocks) {
  std::vector<Shared> parameters;
  const auto parameter = [&](const Shape& shape) {
    return parameters.emplace_back(shared("p", zeros<float>(shape)));
  };
  const auto per_channel = [&] { return reshape(parameter({4}), {4, 1, 1}); };
  const auto layer = [&](const Expr& x) {
    const Expr y = conv2d(x, parameter({4, 4, 3, 3}), {.padding = 1}) + per_channel();
    const Expr centred = y - mean(y, {0, 2, 3}, true);
    return centred / sqrt(var(y, {0, 2, 3}, true) + 1e-5) * per_channel();
  };
  const Expr x = input<float>("x", {rows, 4, 64, 48});
  Expr h = relu(layer(x));
  for (int block = 0; block < blocks; ++block) {
    h = relu(h + layer(relu(layer(h))));
    h = block % 2 == 0 ? max_pool2d(h, 2) : avg_pool2d(h, 2);
  }
  const Expr loss = mean(square(mean(h, {2, 3})));
  FunctionSpec spec{.inputs = {x}, .outputs = {loss}};
  for (const Shared& p : parameters) spec.updates.push_back({p, p - 0.1 * grad(loss, p)});
  return Definition(spec).compile({}, {}, true).schedules[0];
}

}  // namespace

TEST_CASE("a residual network transposes only its input, forward and backward") {
  for (const int blocks : {0, 1, 3}) {
    CAPTURE(blocks);
    CHECK(transposed_batches(training_step(blocks)) == 1);
  }
}

TEST_CASE("pooling takes in the relu before it, forward and backward") {
  const Schedule schedule = training_step(2);
  int fused_relu = 0;
  for (const Step& step : schedule.steps) {
    const auto* pooling = step.computes<op::Pooling>();
    fused_relu += pooling != nullptr && pooling->fused_relu ? 1 : 0;
  }
  CHECK(fused_relu == 4);
}

}  // namespace tutti::detail
