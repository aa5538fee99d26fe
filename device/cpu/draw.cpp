#include "device/draw.hpp"

#include <algorithm>
#include <numbers>

#include "core/float_mode.hpp"
#include "device/device.hpp"

namespace tutti::detail {
namespace {

using work::Elementwise;

constexpr std::int64_t block_size = 4096;  // Elements. Their uniform numbers stay in the cache.

// The program that turns two buffers of uniform numbers, u and v, into the distribution.
Elementwise transform_to(const Distribution& to, std::int64_t count) {
  Elementwise program{{count}, 2, {}, {}};
  const auto add = [&](auto source) {
    program.values.push_back({DType::f32, std::move(source)});
    return static_cast<int>(program.values.size()) - 1;
  };
  const auto number = [&](double value) { return add(Number(static_cast<float>(value))); };
  const auto apply = [&](Fn fn, int a, int b = 0) { return add(Elementwise::Apply{fn, {a, b}}); };

  int standard = 0;
  if (to.kind == Distribution::Kind::constant) {
    standard = number(1);
  } else if (to.kind == Distribution::Kind::uniform) {
    const int u = add(Elementwise::Load{0, 0, {1}});
    standard = apply(Fn::sub, apply(Fn::add, u, u), number(1));
  } else {  // Box and Muller's transform, sqrt(-2 log(1 - u)) cos(2 pi v).
    const int u = add(Elementwise::Load{0, 0, {1}});
    const int logarithm = apply(Fn::log, apply(Fn::sub, number(1), u));
    const int radius = apply(Fn::sqrt, apply(Fn::mul, logarithm, number(-2)));
    const int v = add(Elementwise::Load{1, 0, {1}});
    const int angle = apply(Fn::mul, v, number(2 * std::numbers::pi));
    standard = apply(Fn::mul, radius, apply(Fn::cos, angle));
  }
  const int scaled = apply(Fn::mul, standard, number(to.scale));
  if (to.dtype != DType::f32)
    program.values.push_back({to.dtype, Elementwise::Apply{Fn::cast, {scaled}}});
  program.outputs = {static_cast<int>(program.values.size()) - 1};
  return program;
}

}  // namespace

void draw(const Distribution& from, std::span<std::byte> value, int parts, int part) {
  using enum Distribution::Kind;
  const auto size = static_cast<std::int64_t>(size_of(from.dtype));
  const std::int64_t block_bytes = block_size * size;
  const Share blocks = share_of((std::ssize(value) + block_bytes - 1) / block_bytes, parts, part);
  const std::int64_t begin = std::min(blocks.first * block_bytes, std::ssize(value));
  const std::int64_t end = std::min(begin + blocks.count * block_bytes, std::ssize(value));
  if (from.kind == zeros) return std::fill(value.begin() + begin, value.begin() + end, std::byte{});

  const StandardFloatMode float_mode;
  const std::int64_t last = end / size;
  std::int64_t at = begin / size;
  const std::uint32_t streams = from.kind == normal ? 2 : from.kind == uniform ? 1 : 0;
  const std::unique_ptr<Device> cpu = open_cpu_device();
  cpu->set_micro_batch({.random_key = from.seed});
  std::vector<float> uniforms(2 * std::min(block_size, last - at));
  std::unique_ptr<Launch> transform;
  for (; at < last; at += block_size) {
    const std::int64_t count = std::min(block_size, last - at);
    const std::array<void*, 3> buffers{uniforms.data(), uniforms.data() + count,
                                       value.data() + at * size};
    for (std::uint32_t stream = 0; stream < streams; ++stream) {
      cpu->prepare(work::Uniform{DType::f32, {1, 1, count}, 1, false, stream, false, at})
          ->run(std::span(buffers).subspan(stream, 1));
    }
    if (!transform || count < block_size) transform = cpu->prepare(transform_to(from, count));
    transform->run(buffers);
  }
}

}  // namespace tutti::detail
