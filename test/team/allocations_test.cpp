// Counts allocations. This is a program of its own, since it replaces operator new.
#include <unistd.h>

#include <cstdlib>
#include <fstream>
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

const Task count =
    task("count", [](Worker&, std::string_view) { return std::to_string(allocations); });

TEST_CASE("a repeated call allocates nothing on a worker") {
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

TEST_CASE("a large team remembers its workspaces for as many shapes as each worker has plans") {
  constexpr int shapes = 100;
  Team team = tutti::fork({.workers = 12, .device = DeviceKind::cpu});
  const Expr x = input<float>("x", {Dim("length")});
  const Function f = team.function({.inputs = {x}, .outputs = {sum(exp(x))}});
  std::vector<Arguments> arguments;
  for (int length = 1; length <= shapes; ++length) arguments.push_back({ones<float>({length})});

  // This counts the master's allocations. Working out a workspace anew would add some.
  const auto made_by = [&](bool alternating) {
    const std::int64_t before = allocations;
    for (int call = 0; call < shapes; ++call) f(arguments[alternating ? call : 0]);
    return allocations - before;
  };
  made_by(true);
  const std::int64_t alternating = made_by(true);
  CHECK(alternating == made_by(false));
}

// Counting allocations shows quadratic work as a timer would, but does not depend on the load.
TEST_CASE("the prompt's work is linear in the number of variables and functions") {
  const auto made_by = [](int names) {
    const std::filesystem::path script =
        std::filesystem::temp_directory_path() / ("tutti-names-" + std::to_string(getpid()));
    std::ofstream lines(script);
    for (int i = 0; i < names; ++i)
      lines << "var w_" << i << " = 1.0\ndef f_" << i << "() = w_" << i << " + w_0\n";
    lines.close();
    Team team = tutti::fork({.workers = 1, .device = DeviceKind::cpu});
    const std::int64_t before = allocations;
    CHECK(repl(team, {.script = script}).failed_lines == 0);
    std::filesystem::remove(script);
    return allocations - before;
  };
  const std::int64_t few = made_by(40);
  CHECK(made_by(320) < 10 * few);
}

}  // namespace tutti::test
