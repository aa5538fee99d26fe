// The CUDA device, on whichever driver is loaded: the stand-in, or a real one.
#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "core/message.hpp"
#include "device/philox.hpp"
#include "test/cuda/gpu.hpp"
#include "test/support/checks.hpp"
#include "test/support/work_cases.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using std::int64_t;
using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;

work::Elementwise sum_of_two(int64_t count) {
  using Program = work::Elementwise;
  return {{count},
          2,
          {{DType::f32, Program::Load{0, 0, {1}}},
           {DType::f32, Program::Load{1, 0, {1}}},
           {DType::f32, Program::Apply{Fn::add, {0, 1}}}},
          {2}};
}

Floats noise(std::size_t count) {
  std::mt19937 random(1);
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return values;
}

TEST_CASE("all work matches the reference") {
  const auto device = open_cuda_device(0, {});
  const std::vector<std::string> failures = check_device(*device, {.same_bits = false});
  CHECK_MESSAGE(failures.empty(), cat(failures));
}

TEST_CASE("attention on tensor cores matches the reference, and repeats its bits") {
  Gpu gpu(0, {});
  for (const WorkCase& c : attention_cases_for_gpus()) {
    const std::string failure = check_case(*gpu, c);
    CHECK_MESSAGE(failure.empty(), c.name, ": ", failure);
  }
}

TEST_CASE("fused draws and sums of columns match the reference, and repeat their bits") {
  Gpu gpu(0, {});
  for (const WorkCase& c : fused_cases_for_gpus()) {
    const std::string failure = check_case(*gpu, c);
    CHECK_MESSAGE(failure.empty(), c.name, ": ", failure);
  }
}

TEST_CASE("many elementwise programs run in a few launches") {
  Gpu gpu(0, {});
  constexpr int count = 900;  // More than one table holds.
  std::vector<work::Elementwise> works;
  std::vector<void*> buffers;
  const auto length = [](int i) { return i == 7 ? 5000 : i % 11; };
  for (int i = 0; i < count; ++i) {
    works.push_back(sum_of_two(length(i)));
    for (const int value : {i, 1, 0})
      buffers.push_back(gpu.upload(Floats(length(i), static_cast<float>(value))));
  }
  (*gpu).prepare_together(works)->run(buffers);
  for (int i = 0; i < count; ++i) {
    CHECK(gpu.download(static_cast<float*>(buffers[3 * i + 2]), length(i)) ==
          Floats(length(i), static_cast<float>(i + 1)));
  }
}

TEST_CASE("the deterministic scatter-add matches the reference, and repeats its bits") {
  Gpu gpu(0, {.deterministic = true});
  for (const WorkCase& c : work_cases()) {
    if (std::holds_alternative<work::ScatterAdd>(c.work))
      CHECK_MESSAGE(check_case(*gpu, c) == "", c.name);
  }
  const Floats values = noise(3000);
  Integers indices(values.size());
  std::vector<double> sums(7);
  for (std::size_t i = 0; i < values.size(); ++i) sums[indices[i] = i * i % 7] += values[i];
  const Floats expected(sums.begin(), sums.end());
  auto* table = gpu.upload(expected);
  for (int turn = 0; turn < 3; ++turn) {
    gpu.run(work::ScatterAdd{{DType::f32, DType::i64, {1, 7, 1}, 3000, false, ""}},
            {gpu.upload(values), gpu.upload(indices), table});
    CHECK(gpu.download(table, 7) == expected);
  }
}

TEST_CASE("long lines are shared between blocks, and many lines between the turns of a block") {
  Gpu gpu;
  for (const AxisSplit extents :
       {AxisSplit{1, 300'007, 1}, {2, 20'011, 3}, {1, 3001, 70}, {1'100'000, 1, 1}}) {
    const auto [outer, length, inner] = extents;
    CAPTURE(length);
    const int64_t k = std::min<int64_t>(length, 3);
    Integers values(outer * length * inner);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = i * 7919 % 10'007;
    Integers sums(outer * inner);
    Integers tops(outer * k * inner, -1);
    for (int64_t line = 0; line < outer * inner; ++line) {
      const int64_t o = line / inner;
      const int64_t i = line % inner;
      const auto value = [&, at = &values[o * length * inner + i], step = inner](int64_t j) {
        return at[j * step];
      };
      for (int64_t j = 0; j < length; ++j) {
        sums[line] += value(j);
        for (int64_t nth = 0, next = j; nth < k && next >= 0; ++nth) {
          int64_t& top = tops[(o * k + nth) * inner + i];
          if (top < 0 || std::pair(value(next), top) > std::pair(value(top), next))
            std::swap(top, next);
        }
      }
    }
    auto* in = gpu.upload(values);
    auto* out = static_cast<int64_t*>(gpu.allocate(tops.size() * 8));
    gpu.run(work::Reduction{DType::i64, ReduceOp::sum, extents}, {in, out});
    CHECK((gpu.download(out, sums.size()) == sums));
    gpu.run(work::TopIndices{DType::i64, extents, k, true}, {in, out});
    CHECK((gpu.download(out, tops.size()) == tops));
  }
}

TEST_CASE("matmuls are true f32 unless TF32 is allowed") {
  constexpr int n = 128;
  const Floats a = noise(n * n);
  Floats identity(n * n);
  for (int i = 0; i < n; ++i) identity[i * n + i] = 1;
  const auto worst_error = [&](bool allow_tf32) {
    Gpu gpu(0, {.allow_tf32 = allow_tf32});
    auto* out = gpu.upload(identity);
    gpu.run(work::Matmul{DType::f32, 1, n, n, n, false, false},
            {gpu.upload(a), gpu.upload(identity), out});
    const Floats got = gpu.download(out, a.size());
    float worst = 0;
    for (std::size_t i = 0; i < a.size(); ++i) worst = std::max(worst, std::abs(got[i] - a[i]));
    return worst;
  };
  CHECK(worst_error(false) == 0);
  CHECK(worst_error(true) < 1e-3);
}

TEST_CASE("slices are copied on one stream while another computes") {
  constexpr int64_t count = 5000;
  constexpr int slices = 6;
  Gpu gpu;
  Floats on_cpu(slices * count);
  for (std::size_t i = 0; i < on_cpu.size(); ++i) on_cpu[i] = 1 << i / count;
  const auto pin = gpu->pin(on_cpu.data(), on_cpu.size() * 4);
  REQUIRE(pin);
  const auto add = gpu->prepare(sum_of_two(count));
  const std::array halves{gpu.allocate(count * 4), gpu.allocate(count * 4)};
  for (int turn = 0; turn < 8; ++turn) {
    auto* total = gpu.upload(Floats(count));
    const auto fetch = [&](int slice) {
      gpu->copy(halves[slice % 2], &on_cpu[slice * count], count * 4, Direction::to_device,
                Stream::copy);
    };
    fetch(0);
    for (int slice = 0; slice < slices; ++slice) {
      gpu->order(Stream::compute, Stream::copy);
      gpu->order(Stream::copy, Stream::compute);
      if (slice + 1 < slices) fetch(slice + 1);
      add->run(std::array<void*, 3>{total, halves[slice % 2], total});
    }
    CHECK((gpu.download(total, count) == Floats(count, (1 << slices) - 1)));
  }
}

TEST_CASE("pinned blocks may share pages and overlap, and a copy may span them") {
  Gpu gpu;
  const Floats values = noise(20'000);
  Floats on_cpu = values;
  auto* block = static_cast<float*>(gpu.allocate(on_cpu.size() * 4));
  std::vector<std::shared_ptr<void>> pins;
  for (const auto& [first, count] :
       {std::pair(1500, 5000), {6500, 16}, {6516, 7000}, {1500, 5000}, {3000, 12'000}}) {
    pins.push_back(gpu->pin(&on_cpu[first], count * 4));
    CHECK(pins.back());
  }
  for (; !pins.empty(); pins.erase(pins.begin())) {
    gpu->copy(block, on_cpu.data(), on_cpu.size() * 4, Direction::to_device, Stream::copy);
    gpu->wait({});
    std::ranges::fill(on_cpu, 0);
    gpu->copy(on_cpu.data(), block, on_cpu.size() * 4, Direction::to_cpu, Stream::copy);
    gpu->wait({});
    CHECK((on_cpu == values));
  }
  CHECK_FALSE(gpu->pin(on_cpu.data(), 0));
}

TEST_CASE("a recording runs only when replayed, and sees each new micro-batch and bad index") {
  Gpu gpu;
  auto* random = gpu.upload(Floats(4));
  auto* picked = gpu.upload(Floats(2));
  auto* product = gpu.upload(Floats(1));
  auto* copied = gpu.upload(Floats(1, -1));
  auto* indices = gpu.upload(Integers(2));
  const auto uniform = gpu->prepare(work::Uniform{DType::f32, {1, 4, 1}, 100, true, 3});
  const auto iota = gpu->prepare(work::Iota{DType::i64, 2, 1, work::RowsBefore::in_worker});
  const auto take = gpu->prepare(work::Take{{DType::f32, DType::i64, {1, 4, 1}, 2, false, "row"}});
  const auto dot = gpu->prepare(work::Matmul{DType::f32, 1, 1, 2, 1, false, false});
  const auto plan = gpu->record(
      [&] {
        uniform->run(std::array<void*, 1>{random});
        iota->run(std::array<void*, 1>{indices});
        take->run(std::array<void*, 3>{random, indices, picked});
        dot->run(std::array<void*, 3>{picked, picked, product});
        gpu->order(Stream::copy, Stream::compute);
        gpu->copy(copied, product, 4, Direction::on_device, Stream::copy);
        gpu->order(Stream::compute, Stream::copy);
      },
      nullptr);
  REQUIRE(plan);
  CHECK(gpu.download(copied, 1)[0] == -1);
  for (const int first : {0, 3, 2, 1}) {
    gpu->set_micro_batch({77U + first, 10, first});
    plan->run({});
    if (first == 3) {
      CHECK_REFUSED(gpu->wait({}), "row 4, which is outside [0, 4)");
      continue;
    }
    const float a = uniform_at<float>(77 + first, 3, 10 + first);
    const float b = uniform_at<float>(77 + first, 3, 11 + first);
    CHECK(gpu.download(copied, 1)[0] == doctest::Approx(a * a + b * b));
  }
}

TEST_CASE("a recording can be given other buffers while its last replay is still queued") {
  Gpu gpu;
  const auto add = gpu->prepare(sum_of_two(2));
  auto* ones = gpu.upload(Floats{1, 1});
  const std::array totals{gpu.upload(Floats{0, 1}), gpu.upload(Floats{10, 11}),
                          gpu.upload(Floats{20, 21})};
  std::unique_ptr<Launch> recording;
  for (float* total : totals) {
    const auto twice = [&] {
      for (int turn = 0; turn < 2; ++turn) add->run(std::array<void*, 3>{total, ones, total});
    };
    recording = gpu->record(twice, std::move(recording));
    REQUIRE(recording);
    recording->run({});
  }
  for (float first = 2; const float* total : totals) {
    CHECK(gpu.download(total, 2) == Floats{first, first + 1});
    first += 10;
  }
}

TEST_CASE("a recording that throws leaves the device usable") {
  Gpu gpu;
  CHECK_REFUSED(gpu->record([] { fail("stop here"); }, nullptr), "stop here");
  CHECK(gpu.download(gpu.upload(Floats{1, 2}), 2) == Floats{1, 2});
}

TEST_CASE("of several bad indices, the first is reported, once") {
  Gpu gpu;
  Integers indices(2000);
  indices[700] = -5;
  indices[701] = indices[1999] = 9;
  auto* out = gpu.allocate(8000);
  auto* table = gpu.upload(Floats(3));
  auto* picks = gpu.upload(indices);
  for (const char* subject : {"first", "second"}) {
    gpu.run(work::Take{{DType::f32, DType::i64, {1, 3, 1}, 2000, false, subject}},
            {table, picks, out});
  }
  CHECK_THROWS_WITH_AS(gpu->wait({}), "first -5, which is outside [0, 3)", work::IndexError);
  CHECK_NOTHROW(gpu->wait({}));
}

TEST_CASE("running out of memory suggests slices, and a dropped block lasts while work uses it") {
  Gpu gpu;
  CHECK_REFUSED(gpu->allocate(std::size_t{1} << 45), "`slices`");
  CHECK(gpu->allocate(0));
  auto* out = gpu.upload(Floats(4));
  {
    const auto block = gpu->allocate(16);
    gpu.run(work::Iota{DType::f32, 4, 0, work::RowsBefore::none}, {block.get()});
    gpu.run(sum_of_two(4), {block.get(), block.get(), out});
  }
  CHECK(gpu.download(out, 4) == Floats{0, 2, 4, 6});
}

TEST_CASE("devices work side by side and on any thread, and handles outlive them") {
  CHECK_REFUSED(open_cuda_device(1000, {}), "there is no GPU 1000");
  Floats on_cpu(100);
  std::shared_ptr<void> block;
  std::shared_ptr<void> pin;
  const auto first = open_cuda_device(0, {});
  std::thread([&] {
    const Gpu second;
    block = second->allocate(100);
    pin = second->pin(on_cpu.data(), 400);
  }).join();
  first->enter();
  CHECK(check_case(*first, work_cases().back(), {.same_bits = false}) == "");
  first->leave();
}

}  // namespace
}  // namespace tutti::test
