// Measures how much shared memory a team really holds, as the kernel counts it.
#include <malloc.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>
#include <tutti/nn.hpp>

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

TEST_CASE("a tied language model holds a block of its logits, and one gradient of its table") {
  constexpr std::int64_t words = 16384, width = 512;  // The table, like a block, takes 32 MiB.
  Team team = cpu_team(2);
  const Shared table = shared("table", zeros<float>({words, width}));
  const Expr ids = input<std::int64_t>("ids", {rows});
  const Expr loss = mean(cross_entropy(matmul(take(table, ids, 0), transpose(table)), ids));
  const Function step = team.function(
      {.inputs = {ids}, .outputs = {loss}, .updates = {{table, table - grad(loss, table)}}});
  check_near(step({zeros<std::int64_t>({2048})})[0], {std::log(words)});
  CHECK(shared_mebibytes() < 3 * 32 + 16);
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
  CHECK(shared_mebibytes() - before < 16 + 2);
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
  CHECK(shared_mebibytes() - before < 3 * 16);  // The value and one gradient.
  CHECK(team.get(w, 15).values<float>()[12345] == 3 * 32);
}

TEST_CASE("the workers hold one copy of an updated variable if the function reads a sliced one") {
  Team team = cpu_team(4);
  const Shared w = shared("w", ones<float>({1 << 22}));  // 16 MiB
  const Shared data = shared("data", array<float>({5}, {1, 3, 2, 0, 4}), {rows});
  const Function step = team.function({.updates = {{w, w * mean(data)}}});
  const double before = shared_mebibytes();
  for (int call = 0; call < 3; ++call) step();
  CHECK(shared_mebibytes() - before < 16 + 2);
  CHECK(team.get(w, 3).values<float>()[12345] == 8);
}

TEST_CASE("Adam takes four times the weights on any team, and to capture them takes no more") {
  for (const int workers : {2, 32}) {
    Team team = cpu_team(workers);
    const double before = shared_mebibytes();
    const nn::Module net;
    const Expr x = input<float>("x", {rows, 1024});
    Expr hidden = x;
    for (int layer = 0; layer < 8; ++layer)  // 32 MiB in all.
      hidden = linear(net[std::to_string(layer)], hidden, 1024, false);
    const Function step = team.function(
        {.inputs = {x}, .updates = nn::adam().minimize(mean(hidden), net.parameters(), 1e-3)});
    for (int call = 0; call < 2; ++call) {
      step({ones<float>({64, 1024})});
      const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
      const std::size_t private_before = allocated();
      const nn::Checkpoint checkpoint = nn::capture(team, net.parameters());
      CHECK(allocated() < private_before + (1 << 20));
    }
    CHECK(shared_mebibytes() - before < 4.5 * 32);
  }
}

TEST_CASE("clipping, and an average of the old weights, add no copy") {
  Team team = cpu_team(2);
  const double before = shared_mebibytes();
  const Shared w = shared("w", zeros<float>({2048, 5120}));  // 40 MiB
  const Shared mean_w = shared("mean", zeros<float>({2048, 5120}));
  const Expr x = input<float>("x", {rows, 2048});
  auto updates = nn::sgd().apply({w}, nn::clip_by_global_norm({grad(sum(matmul(x, w)), w)}, 1), 1);
  updates.push_back({mean_w, 0.9 * mean_w + 0.1 * w});
  team.function({.inputs = {x}, .updates = updates})({ones<float>({2, 2048})});
  CHECK(shared_mebibytes() - before < 3 * 40 + 4);
}

TEST_CASE("a look-up's gradient is never the size of its table") {
  for (const auto& [rule, states] :
       {std::pair(nn::sgd(), 0), {nn::adagrad(), 1}, {nn::momentum(), 1}, {nn::adam(), 2}}) {
    Team team = cpu_team(3);
    const double before = shared_mebibytes();
    const Shared table = shared("table", ones<float>({160 << 10, 64}));  // 40 MiB
    const Expr ids = input<std::int64_t>("ids", {rows});
    const Expr loss = sum(take(table, ids, 0) * take(table, ids + 1, 0));
    const nn::Sync sync = states == 1 ? nn::Sync::average : nn::Sync::global;
    const auto slopes = nn::clip_by_global_norm(nn::gradients(loss, {table}, sync), 1);
    team.function({.inputs = {ids}, .updates = rule.apply({table}, slopes, 0.1)})(
        {array<std::int64_t>({3}, {5, 9, 5})});
    CHECK(shared_mebibytes() - before < 40 * (1 + states) + 4);
  }
}

TEST_CASE("a large call computes its activation functions again, to the same bits") {
  constexpr int layers = 12;
  const Expr x = input<std::uint8_t>("x", {rows, 32});
  const Shared w = shared("w", random_array({32, 32}, 1, DType::f32));
  Expr hidden = cast(x, DType::f32) / 255;
  for (int layer = 0; layer < layers; ++layer) hidden = gelu(matmul(hidden, w) / 2);
  const Expr slope = grad(sum(hidden), w);
  Team team = cpu_team(1);
  const Function f = team.function({.inputs = {x}, .outputs = {slope}});
  // With one row that is not zero, the number of rows cannot change how a sum rounds.
  Array pixels = team.data<std::uint8_t>({1 << 16, 32});  // A layer's values are 8 MiB.
  std::ranges::fill(pixels.values<std::uint8_t>().first(32), 200);
  const Array small = f({pixels.slice(0, 64)})[0];
  const double before = shared_mebibytes();
  CHECK(same(f({pixels})[0], small));
  CHECK(shared_mebibytes() - before < 8 * (layers + 6));  // To keep them takes three times that.
}

TEST_CASE("a constant is held once, and sums of bytes and gradients of slices stay small") {
  Team team = cpu_team(2);
  const Array bytes = team.data(ones<std::uint8_t>({64, 1 << 20}));
  const Expr table = constant(ones<float>({10 << 20}));  // 40 MiB
  const Expr x = input<std::uint8_t>("x", {rows, 1 << 20});
  const Expr y = input<float>("y", {256, 4096});  // 4 MiB
  Expr pieces = full({4096}, 0, DType::f32);
  for (int at = 0; at < 256; ++at) pieces = tanh(pieces + slice(y, 0, at, at + 1));
  const double before = shared_mebibytes();
  std::vector<Function> functions;
  for (int i = 1; i < 4; ++i)
    check_near(functions.emplace_back(team.function({.outputs = {max(table) * i}}))()[0],
               {1.0 * i});
  check_near(team.function({.inputs = {x}, .outputs = {sum(x)}})({bytes})[0], {64 << 20});
  team.function({.inputs = {y}, .outputs = {grad(sum(pieces), y)}})({zeros<float>({256, 4096})});
  CHECK(shared_mebibytes() - before < 40 + 12 * 4);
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
