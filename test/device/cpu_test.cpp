#include <dlfcn.h>
#include <doctest/doctest.h>

#include <bit>
#include <set>
#include <string>

#include "test/device/widths.hpp"
#include "test/support/work_table.hpp"

using namespace tutti;
using namespace tutti::detail;

TEST_CASE("the CPU device matches the reference at every vector width") {
  test::at_every_width([](Device& device) {
    MESSAGE(test::work_cases().size(), " cases on ", device.describe());
    for (const std::string& failure : test::check_device(device)) FAIL_CHECK(failure);
  });
}

TEST_CASE("large matmuls are right by either routine, whoever made the processor") {
  constexpr std::int64_t m = 257, k = 258, n = 259;
  test::WorkTable t;
  const auto numbers = [&](std::int64_t count) { return t.integers(DType::f32, count, -9, 9); };
  for (const char* routine : {"onednn", "tutti"}) {
    setenv("TUTTI_SGEMM", routine, 1);
    const auto device = open_cpu_device();
    const DeviceGuard guard(*device);
    for (const int flips : {0, 1, 2, 3}) {
      const bool adds = flips == 1;
      test::WorkCase c{
          "",
          work::Matmul{DType::f32, 1, m, k, n, (flips & 1) != 0, (flips & 2) != 0, adds},
          {numbers(m * k), numbers(k * n)},
          {{DType::f32, m * n}}};
      c.updates = adds;
      if (adds) c.inputs.push_back(numbers(m * n));
      CHECK(test::check_case(*device, c) == "");
    }
  }
  unsetenv("TUTTI_SGEMM");
}

TEST_CASE("the table has every kind of work") {
  std::set<std::size_t> kinds;
  for (const test::WorkCase& c : test::work_cases()) kinds.insert(c.work.index());
  kinds.insert(Work(work::Copy{}).index());  // Only partitions make it, and their test covers it.
  CHECK(kinds.size() == std::variant_size_v<Work>);
}

TEST_CASE("vectorised functions are accurate across all of f32") {
  constexpr std::int64_t count = 200'000;
  Array sweep = zeros<float>({count});
  std::uint32_t bits = 0;
  for (float& value : sweep.values<float>()) value = std::bit_cast<float>(bits += 21'473);
  test::at_every_width([&](Device& device) {
    for (const Fn fn :
         {Fn::exp, Fn::log, Fn::log1p, Fn::tanh, Fn::sigmoid, Fn::erf, Fn::sin, Fn::cos}) {
      using Program = work::Elementwise;
      const Program program{
          {count},
          1,
          {{DType::f32, Program::Load{0, 0, {1}}}, {DType::f32, Program::Apply{fn, {0, 0, 0}}}},
          {1}};
      INFO(std::string(info(fn).name));
      CHECK(test::check_case(device, {"", program, {sweep}, {{DType::f32, count}}, {3, 0}}) == "");
    }
  });
}

TEST_CASE("the user's OpenMP setting is one inside the device, and comes back") {
  const auto get = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  const auto set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  if (get == nullptr) {
    MESSAGE("skipped: this build has no OpenMP");
    return;
  }
  set(5);
  const auto device = open_cpu_device();
  device->enter();
  CHECK(get() == 1);
  device->leave();
  CHECK(get() == 5);
}
