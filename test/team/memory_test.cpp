// Measures how much shared memory a team really holds, as the kernel counts it.
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "test/support/checks.hpp"

namespace tutti::test {
namespace {

constexpr double mebibyte = 1 << 20;

double shared_mebibytes() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    struct stat status{};
    if (std::filesystem::read_symlink(entry, closed).string().starts_with("/memfd:tutti") &&
        stat(entry.path().c_str(), &status) == 0) {
      return static_cast<double>(status.st_blocks) * 512 / mebibyte;
    }
  }
  return 0;
}

Team cpu_team(int workers) { return tutti::fork({.workers = workers, .device = DeviceKind::cpu}); }

}  // namespace

TEST_CASE("a call's memory falls in proportion to its slices") {
  const Expr x = input<float>("x", {rows, 1});
  const Expr wide = matmul(x, constant(ones<float>({1, 2048})));  // 320 MiB for the whole batch.
  for (const int slices : {1, 2, 4}) {
    Team team = cpu_team(2);
    const Array xs = team.data(ones<float>({40960, 1}));
    const double before = shared_mebibytes();
    check_near(team.function({.inputs = {x}, .outputs = {mean(wide)}})({xs}, {.slices = slices})[0],
               {1});
    CHECK(shared_mebibytes() - before == doctest::Approx(320.0 / slices).epsilon(0.03));
  }
}

TEST_CASE("an input in shared memory is held once, however many workers read it") {
  const char* asked = std::getenv("TUTTI_TEST_INPUT_MIB");
  const std::int64_t size = asked != nullptr ? std::stoll(asked) : 128;
  Team team = cpu_team(8);
  const double before = shared_mebibytes();
  Array xs = team.data<float>({size, 1 << 18});
  std::ranges::fill(xs.values<float>(), 1.0F);
  const Expr x = input<float>("x", {rows, 1 << 18});
  check_near(team.function({.inputs = {x}, .outputs = {mean(x)}})({xs})[0], {1});
  CHECK(shared_mebibytes() - before == doctest::Approx(size).epsilon(0.02));
  xs = Array();
  CHECK(shared_mebibytes() - before < 2);
}

TEST_CASE("the workers hold one copy of a large variable that they update together") {
  Team team = cpu_team(4);
  const Shared w = shared("w", ones<float>({1 << 22}));  // 16 MiB
  const Expr x = input<float>("x", {rows});
  const Function step = team.function({.inputs = {x}, .updates = {{w, w * mean(x)}}});
  const double before = shared_mebibytes();
  for (int call = 0; call < 3; ++call) step({array<float>({2}, {1, 3})});
  CHECK(shared_mebibytes() - before < 2 * 16 + 2);  // The value and its spare, not four of each.
  CHECK(team.get(w, 3).values<float>()[12345] == 8);
}

TEST_CASE("many workers hold one gradient between them") {
  Team team = cpu_team(16);
  const Shared w = shared("w", zeros<float>({2048, 2048}));  // 16 MiB
  const Expr x = input<float>("x", {rows, 2048});
  const Function step =
      team.function({.inputs = {x}, .updates = {{w, w + grad(sum(matmul(x, w)), w)}}});
  const double before = shared_mebibytes();
  for (int call = 0; call < 3; ++call) step({ones<float>({32, 2048})});
  CHECK(shared_mebibytes() - before < 4 * 16);  // The value, its spare and one gradient.
  CHECK(team.get(w, 15).values<float>()[12345] == 3 * 32);
}

TEST_CASE("the workers hold one copy of an updated variable if the function reads a sliced one") {
  Team team = cpu_team(4);
  const Shared w = shared("w", ones<float>({1 << 22}));  // 16 MiB
  const Shared data = shared("data", array<float>({5}, {1, 3, 2, 0, 4}), {rows});
  const Function step = team.function({.updates = {{w, w * mean(data)}}});
  const double before = shared_mebibytes();
  for (int call = 0; call < 3; ++call) step();
  CHECK(shared_mebibytes() - before < 2 * 16 + 2);
  CHECK(team.get(w, 3).values<float>()[12345] == 8);
}

TEST_CASE("they keep their own copies if an update reads an extent that differs among them") {
  Team team = cpu_team(2);
  const Dim width("width");
  const Shared w = shared("w", zeros<float>({1 << 16}));
  const Shared data = shared("data", ones<float>({2, 3}), {rows, width});
  team.set(data, ones<float>({1, 5}), 1);
  const Expr count = cast(extent(width), DType::f32);
  team.function({.outputs = {sum(data)}, .updates = {{w, w + count}}})();
  for (const int at : {0, (1 << 16) - 1}) {
    CHECK(team.get(w, 0).values<float>()[at] == 3);
    CHECK(team.get(w, 1).values<float>()[at] == 5);
  }
}

TEST_CASE("every team frees a variable whose last handle goes, on whichever thread") {
  Team first = cpu_team(2);
  Team second = cpu_team(1);
  const double before = shared_mebibytes();
  Shared big = shared("big", ones<float>({1 << 24}));
  for (Team* team : {&first, &second}) team->shapes(big);
  CHECK(shared_mebibytes() - before > 90);
  std::thread([&] { big = Shared(); }).join();
  CHECK(shared_mebibytes() - before < 2);
}

TEST_CASE("a variable's storage goes with its last handle or function") {
  Team team = cpu_team(2);
  const double before = shared_mebibytes();
  Function f;
  {
    const Shared big = shared("big", ones<float>({1 << 24}));
    f = team.function({.outputs = {max(big)}});
  }
  check_near(f()[0], {1});
  CHECK(shared_mebibytes() - before == doctest::Approx(64).epsilon(0.02));  // Equal copies are one.
  f = Function();
  CHECK(shared_mebibytes() - before < 2);
}

}  // namespace tutti::test
