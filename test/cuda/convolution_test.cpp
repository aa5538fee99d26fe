// What the options ask of cuDNN, on whichever library is loaded.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "test/cuda/gpu.hpp"
#include "test/support/checks.hpp"
#include "test/support/work_cases.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using Floats = std::vector<float>;
using Pass = work::Convolution::Pass;

constexpr int channels = 32;
constexpr int side = 8;

// Images of `channels` channels under a window of one pixel.
work::Convolution pointwise(Pass pass, int batch) {
  const work::WindowDim sliding{side, side, 1, 1, 0, 1};
  return {pass, DType::f32, batch, channels, channels, 1, sliding, sliding};
}

Floats images(int batch, int seed) {
  const Doubles values = doubles(random_array({batch, side, side, channels}, seed));
  return {values.begin(), values.end()};
}

Floats identity() {
  Floats weights(channels * channels);
  for (int i = 0; i < channels; ++i) weights[i * channels + i] = 1;
  return weights;
}

TEST_CASE("a convolution is true f32 unless TF32 is allowed") {
  const Floats x = images(4, 1);
  for (const bool allow_tf32 : {false, true}) {
    Gpu gpu(0, {.allow_tf32 = allow_tf32});
    auto* out = gpu.upload(Floats(x.size()));
    gpu.run(pointwise(Pass::forward, 4), {gpu.upload(x), gpu.upload(identity()), out});
    CHECK(std::ranges::equal(gpu.download(out, x.size()), x, [&](float a, float b) {
      return std::abs(a - b) <= (allow_tf32 ? 1e-3 : 0);
    }));
  }
}

TEST_CASE("windows of zeros give zeros, and a NaN reaches only its own windows") {
  const work::WindowDim sliding{side, side, 3, 1, 1, 1};
  Floats x(4 * side * side * channels);
  x[0] = NAN;  // In the corner, so four windows hold it.
  const Floats weights(channels * channels * 9, 0.3F);
  for (const bool allow_tf32 : {false, true}) {
    Gpu gpu(0, {.allow_tf32 = allow_tf32});
    for (const Pass pass : {Pass::forward, Pass::image_gradient}) {
      auto* out = gpu.upload(x);
      gpu.run(work::Convolution{pass, DType::f32, 4, channels, channels, 1, sliding, sliding},
              {gpu.upload(x), gpu.upload(weights), out});
      const Floats y = gpu.download(out, x.size());
      CHECK(std::ranges::count_if(y, [](float value) { return std::isnan(value); }) ==
            4 * channels);
      CHECK(std::ranges::count(y, 0.F) == std::ssize(y) - 4 * channels);
    }
  }
}

TEST_CASE("a deterministic convolution matches the reference, and repeats its bits") {
  Gpu gpu(0, {.deterministic = true});
  for (const WorkCase& c : work_cases()) {
    if (std::holds_alternative<work::Convolution>(c.work))
      CHECK_MESSAGE(check_case(*gpu, c, {.same_bits = false}) == "", c.name);
  }
  auto* out = gpu.upload(identity());
  const auto gradient = [&] {
    gpu.run(pointwise(Pass::weight_gradient, 16),
            {gpu.upload(images(16, 1)), gpu.upload(images(16, 2)), out});
    return gpu.download(out, channels * channels);
  };
  const Floats first = gradient();
  for (int turn = 0; turn < 3; ++turn) CHECK(gradient() == first);
}

TEST_CASE("a recorded convolution keeps its workspace when a larger one is run") {
  Gpu gpu;
  const Floats x = images(1, 1);
  auto* out = gpu.upload(Floats(x.size()));
  const std::vector<void*> buffers{gpu.upload(x), gpu.upload(identity()), out};
  const auto launch = gpu->prepare(pointwise(Pass::forward, 1));
  launch->run(buffers);
  const auto recording = gpu->record([&] { launch->run(buffers); }, nullptr);
  REQUIRE(recording);
  const Floats many = images(64, 3);
  gpu.run(pointwise(Pass::forward, 64), {gpu.upload(many), buffers[1], gpu.upload(many)});
  gpu->copy(out, gpu.upload(images(1, 2)), x.size() * sizeof(float), Direction::on_device,
            Stream::compute);
  gpu->wait({});
  recording->run({});
  CHECK(gpu.download(out, x.size()) == x);
}

}  // namespace
}  // namespace tutti::test
