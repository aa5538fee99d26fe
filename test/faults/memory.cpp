// Asking for more memory than there is.
#include <tutti/nn.hpp>

#include "test/faults/job.hpp"
#include "test/faults/processes.hpp"

using namespace tutti;
using namespace tutti::test;

TEST_CASE("an array that is too large, or whose size overflows, is an error") {
  Job job;
  const std::int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::int64_t bytes : {machine + 1, std::int64_t{1} << 55}) {
    CHECK_REFUSED(job.team.data<std::uint8_t>({bytes}), "out of memory");
    CHECK_REFUSED(zeros<std::uint8_t>({bytes}), "out of memory");
  }
  for (const Shape& shape : {Shape{1LL << 32, 1LL << 32}, Shape{1LL << 62}, Shape{INT64_MAX, 2}}) {
    CHECK_REFUSED(job.team.data<double>(shape), "overflows");
    CHECK_REFUSED(zeros<double>(shape), "overflows");
  }
  CHECK(job.call() == 3);
}

TEST_CASE("arrays that fit one by one, and are still untouched, cannot add up to too much") {
  Team team = team_of(2);
  const std::int64_t eighth = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 8;
  std::vector<Array> arrays;
  const auto allocate_all = [&] {
    while (arrays.size() < 9) arrays.push_back(team.data<std::uint8_t>({eighth}));
  };
  CHECK_REFUSED(allocate_all(), "out of memory");
  arrays.clear();
  CHECK(team.data<float>({1 << 20}).size() == 1 << 20);
}

TEST_CASE("a call that needs too much memory is an error, and changes nothing") {
  Team team = team_of(2);
  const Dim n("n");
  const Shared calls = shared("calls", scalar(0.0F));
  const Expr x = input<float>("x", {n});
  const Expr square = expand_dims(x, 0) * expand_dims(x, 1);
  const Update count{calls, calls + 1};
  const Function result = team.function({.inputs = {x}, .outputs = {square}, .updates = {count}});
  const Function between =
      team.function({.inputs = {x}, .outputs = {sum(matmul(square, square))}, .updates = {count}});
  const Function overflow =
      team.function({.inputs = {x}, .outputs = {full({n, n, n, n}, 1)}, .updates = {count}});
  const Array large = team.data<float>({1 << 22});
  CHECK_REFUSED(result({large}), "memory");
  CHECK_REFUSED(between({large}), "memory");
  CHECK_REFUSED(overflow({large}), "overflows");
  CHECK(between({ones<float>({3})})[0].item<int>() == 27);
  CHECK(doubles(team.gather(calls)) == std::vector<double>{1, 1});
}

TEST_CASE("a call that does not fit says what it needs, and the slices that would do" *
          doctest::skip(device() == DeviceKind::cuda)) {
  Team team = team_of(2);
  const Expr x = input<float>("x", {rows, 1});
  const Shared w = shared("w", ones<float>({1, 1 << 18}));  // A row of the product is 1 MiB.
  const Function f = team.function({.inputs = {x}, .outputs = {sum(tanh(matmul(x, w)))}});
  const std::int64_t machine = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  check_error([&] { f({ones<float>({3 * (machine >> 20), 1})}); },
              {"out of memory", "variables 1.0 MiB", "activations ", "would fit with `slices` = "});
  CHECK(f({zeros<float>({2, 1})})[0].item<float>() == 0);
  const Function returns_all = team.function({.inputs = {x}, .outputs = {tanh(matmul(x, w))}});
  CHECK_REFUSED(returns_all({ones<float>({3 * (machine >> 20), 1})}), "would not help");
}

TEST_CASE("variables that cannot all fit are refused before any is drawn" *
          doctest::skip(device() == DeviceKind::cuda)) {
  Team team = team_of(2);
  const std::int64_t half = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2 / sizeof(float);
  const nn::Module net;
  const Shared w = net.parameter("w", {half}, nn::constant_init(1));
  const Function f = team.function({.updates = nn::adam().minimize(sum(w), {w}, 1)});
  check_error([&] { f(); },
              {"out of memory", "variables ", "optimizer state ", "`slices` cannot help"});
}

TEST_CASE("a team works under ulimit -v, and under ulimit -f") {
  const std::string on_cpu = "export TUTTI_TEST_DEVICE=cpu;";  // A GPU's driver needs far more.
  Master("has little address space", on_cpu + "ulimit -f 400000;").finish();
  if (sanitized) {
    MESSAGE("skipped ulimit -v: AddressSanitizer reserves far more than it allows");
    return;
  }
  Master("has little address space", on_cpu + "ulimit -v 800000;").finish();
}
