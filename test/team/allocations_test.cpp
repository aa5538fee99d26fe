// A program of its own, since it replaces operator new in order to count.
#include <cstdlib>
#include <new>

#include "test/support/checks.hpp"

namespace {
thread_local std::int64_t allocations = 0;
}

[[gnu::visibility("default"), gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* block = std::malloc(bytes + 1)) return block;
  throw std::bad_alloc();
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* block) noexcept {
  std::free(block);
}
[[gnu::visibility("default"), gnu::noinline]] void operator delete(void* block,
                                                                   std::size_t /*bytes*/) noexcept {
  std::free(block);
}

namespace tutti::test {

TEST_CASE("a repeated call allocates nothing on a worker") {
  const Task count =
      task("count", [](Worker&, std::string_view) { return std::to_string(allocations); });
  Team team = tutti::fork({.workers = 2, .device = DeviceKind::cpu});
  const nn::Module net;
  const Expr x = input<float>("x", {rows, 16, 8, 8});
  const Expr features = relu(batch_norm(net["norm"], conv2d(net["conv"], x, 16, 3)));
  const Expr loss = mean(square(linear(net["fc"], nn::global_avg_pool2d(features), 4)));
  const Function step =
      team.function({.inputs = {x}, .updates = nn::adam().minimize(loss, net.parameters(), 0.01)});
  const Arguments arguments{random_array({12, 16, 8, 8}, 1, DType::f32)};

  // Asking allocates, but as much each time.
  const auto made_by = [&](int calls, int slices) {
    const std::int64_t before = std::stoll(team.run(count)[1]);
    for (int call = 0; call < calls; ++call) step(arguments, {.slices = slices});
    return std::stoll(team.run(count)[1]) - before;
  };
  for (const int slices : {1, 2}) {
    const std::int64_t at_first = made_by(2, slices);
    const std::int64_t later = made_by(2, slices);
    CHECK(at_first > later);
    CHECK(made_by(100, slices) == later);
  }
}

}  // namespace tutti::test
