// Trains three small models with every fast path, with each one switched off, and on the CPU.
#include <cstring>

#include "test/cuda/child.hpp"
#include "test/cuda/models.hpp"
#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

enum class Model : std::uint8_t { gpt2, rotary, images };

struct Run {
  Model model;
  Precision precision;
  DeviceKind device;
  std::string disabled{};
};

// How far three steps of SGD have moved each weight.
Doubles train(const Run& run) {
  Team team = tutti::fork({.workers = 2, .device = run.device, .seed = 1});
  const nn::Module net;
  const bool is_text = run.model != Model::images;
  const std::int64_t words = run.model == Model::gpt2 ? 4099 : 5;
  const Expr x = is_text ? input<std::int64_t>("x", {rows, 8}) : input<float>("x", {rows, 4, 6, 6});
  const Expr y = input<std::int64_t>("y", is_text ? x.dims() : std::vector{rows});
  const auto image_logits = [&] {
    const Expr wide = silu(batch_norm(net["a"], conv2d(net["b"], x + 3, 8, 3, {}, false)));
    const Expr deep = conv2d(net["c"], wide, 8, 3, {.padding = 1, .groups = 8}, false);
    return linear(net["d"], flatten(batch_norm(net["e"], deep), 1), words);
  };
  FunctionSpec spec = step_of(net, x, y,
                              run.model == Model::gpt2 ? gpt2(net, x, {words, 8, 2, 16, 1})
                              : is_text                ? rotary_transformer(net, x, words)
                                                       : image_logits(),
                              nn::sgd(), 0.05);
  spec.precision = run.precision;
  const Function step = team.function(spec);
  const auto weights = [&] {
    Doubles all;
    for (const Shared& parameter : net.parameters())
      std::ranges::copy(doubles(team.get(parameter)), std::back_inserter(all));
    return all;
  };
  Array labels = zeros<std::int64_t>(is_text ? Shape{5, 8} : Shape{5});
  for (std::int64_t i = 0; std::int64_t& label : labels.values<std::int64_t>())
    label = ++i * 613 % words;
  Doubles moved = weights();
  for (int turn = 0; turn < 3; ++turn)
    step({is_text ? labels : random_array({5, 4, 6, 6}, turn, DType::f32), labels});
  std::ranges::transform(weights(), moved, moved.begin(), std::minus());
  return moved;
}

Doubles in_own_process(const Run& run) {
  const std::string reply = in_child([&] {
    setenv("TUTTI_DISABLE", run.disabled.c_str(), 1);
    const Doubles moved = train(run);
    return "=" +
           std::string(reinterpret_cast<const char*>(moved.data()), moved.size() * sizeof(double));
  });
  REQUIRE_MESSAGE(reply.starts_with('='), reply);
  Doubles moved(reply.size() / sizeof(double));
  std::memcpy(moved.data(), reply.data() + 1, reply.size() - 1);
  return moved;
}

double relative_distance(const Doubles& got, const Doubles& wanted) {
  double error = 0, size = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(got.at(i) - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

void check_fast_paths(Model model, Precision precision, const std::vector<std::string>& names) {
  const double tolerance = precision == Precision::f32 ? 1e-4 : 0.03;
  const Doubles cpu = in_own_process({model, Precision::f32, DeviceKind::cpu, "all"});
  const Doubles fast = in_own_process({model, precision, DeviceKind::cuda});
  CHECK(relative_distance(fast, cpu) < tolerance);
  for (const std::string& name : names) {
    CAPTURE(name);
    const Doubles plain = in_own_process({model, precision, DeviceKind::cuda, name});
    CHECK(relative_distance(plain, cpu) < tolerance);
    CHECK(relative_distance(fast, plain) < tolerance);
  }
}

TEST_CASE("a language model trains alike without each fast path, and on the CPU") {
  check_fast_paths(Model::gpt2, Precision::bf16,
                   {"attention", "blocked-logits", "graphs", "multi-tensor", "overlap", "padding",
                    "bias", "packed-attention", "fusion"});
}

TEST_CASE("a rotary model trains alike without each fast path, and on the CPU") {
  check_fast_paths(Model::rotary, Precision::bf16, {"packed-attention"});
  check_fast_paths(Model::rotary, Precision::f32, {"fusion"});
}

TEST_CASE("a model of images trains alike without each fast path, and on the CPU") {
  check_fast_paths(Model::images, Precision::bf16, {"convolution", "depthwise", "one-exchange"});
  check_fast_paths(Model::images, Precision::f32,
                   {"fusion", "graphs", "one-exchange", "overlap", "wide-loads"});
}

TEST_CASE("a name that is no fast path is refused") {
  const std::string reply = in_child([] {
    setenv("TUTTI_DISABLE", "graphs,atention", 1);
    return std::to_string(tutti::fork({.workers = 1, .device = DeviceKind::cuda}).size());
  });
  CHECK_MESSAGE(reply.find("names 'atention'") != std::string::npos, reply);
}

}  // namespace
}  // namespace tutti::test
