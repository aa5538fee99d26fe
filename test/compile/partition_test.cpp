// Every Work of the devices' table, split over several ranks, against the reference device.
#include "compile/partition/partition.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <map>

#include "compile/partition/hazards.hpp"
#include "test/support/work_cases.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using Buffers = std::map<int, std::span<std::byte>>;

// Runs the parts of a Work one after another. Each sees only the bytes that its Partition declares,
// and the rest is poison. So an access that the barriers would not know of gives a wrong answer.
class SplittingDevice : public Device {
 public:
  SplittingDevice(const WorkCase& c, int ranks) : ranks_(ranks) {
    for (const Array& input : std::span(c.inputs).first(c.inputs.size() - c.updates))
      sizes_.push_back(input.size() * size_of(input.dtype()));
    for (const auto& [dtype, count] : c.outputs) sizes_.push_back(count * size_of(dtype));
  }
  std::string describe() const override { return "parts"; }
  void set_micro_batch(const MicroBatch& micro_batch) override {
    cpu_->set_micro_batch(micro_batch);
  }
  std::unique_ptr<Launch> prepare(const Work& work) override {
    return launch_of([this, &work](std::span<void* const> addresses) {
      Buffers buffers;
      for (int at = 0; at < std::ssize(addresses); ++at)
        buffers[at] = {static_cast<std::byte*>(addresses[at]), sizes_[at]};
      const DeviceGuard guard(*cpu_);
      run(Partition::best(work, ranks_, true), buffers);
    });
  }
  int most_parts = 0;

 private:
  void run(const Partition& partition, Buffers buffers) {
    most_parts = std::max(most_parts, partition.parts());
    const int results = static_cast<int>(buffers.size()) - partition.first_reduced();
    std::vector<std::byte> partials(partition.partial_bytes());
    buffers[Partition::partials] = partials;
    for (int part = 0; part < partition.parts(); ++part) run_part(partition, part, buffers);
    const auto reduction = partition.reduction();
    for (int i = 0; reduction && i < results; ++i) {
      const std::size_t share = partials.size() / results;
      run(Partition::best(*reduction, ranks_, true, false),
          {{0, std::span(partials).subspan(i * share, share)},
           {1, buffers.at(partition.first_reduced() + i)}});
    }
  }

  void run_part(const Partition& partition, int part, const Buffers& buffers) {
    std::map<int, std::vector<std::byte>> seen;
    seen[Partition::staging].resize(partition.staging_bytes());
    const auto accesses = partition.accesses();
    for (const auto& [buffer, writes, by_part] : accesses) {
      const auto [begin, end] = by_part[part];
      seen[buffer].assign(buffers.at(buffer).size(), std::byte{0xFF});
      if (begin >= end) continue;
      REQUIRE(end <= seen[buffer].size());
      std::copy(&buffers.at(buffer)[begin], buffers.at(buffer).data() + end, &seen[buffer][begin]);
    }
    const WorkList list = partition.launches(part);
    for (const WorkList::Call& call : list.calls) {
      std::vector<void*> addresses;
      addresses.reserve(call.buffers.size());
      for (const auto& [buffer, offset] : call.buffers)
        addresses.push_back(seen.at(buffer).data() + offset);
      cpu_->prepare(list.works[call.work])->run(addresses);
    }
    for (const auto& [buffer, writes, by_part] : accesses) {
      const auto [begin, end] = by_part[part];
      if (writes && begin < end)
        std::copy(&seen[buffer][begin], seen[buffer].data() + end, &buffers.at(buffer)[begin]);
    }
  }

  std::unique_ptr<Device> cpu_ = open_cpu_device();
  std::vector<std::size_t> sizes_;
  int ranks_;
};

Touch touch(bool writes, std::vector<ByteRange> by_rank, std::size_t base = 0, int memory = 0) {
  return {memory, base, writes, std::make_shared<std::vector<ByteRange>>(std::move(by_rank))};
}

}  // namespace

TEST_CASE("the parts of a Work give its result, from only the bytes that they declare") {
  int split = 0;
  for (int at = 0; const WorkCase& c : work_cases()) {
    const auto* uniform = std::get_if<work::Uniform>(&c.work);
    if (uniform != nullptr && uniform->indexed) continue;  // These are never split.
    const int ranks = std::array{2, 3, 7, 32, 100}[at++ % 5];
    INFO(c.name, " on ", ranks, " ranks");
    SplittingDevice device(c, ranks);
    CHECK(check_case(device, c) == "");
    CHECK(device.most_parts <= ranks);
    split += device.most_parts > 1;
  }
  CHECK(split > std::ssize(work_cases()) / 3);
}

TEST_CASE("a large weight's gradient is split by the weight, and a small one's by the rows") {
  const auto gradient = [](std::int64_t m, std::int64_t n, std::int64_t row_count) {
    work::Matmul product{};
    std::tie(product.dtype, product.batch, product.transpose_a) = std::tuple(DType::f32, 1, true);
    std::tie(product.m, product.n, product.k) = std::tie(m, n, row_count);
    return Work(product);
  };
  const Work large = gradient(1024, 784, 128);
  CHECK(Partition::best(large, 32).parts() == 32);
  CHECK(!Partition::best(large, 32).reduction());
  const Work small = gradient(16, 27, 1'000'000);
  CHECK(Partition::best(small, 32).parts() == 32);
  CHECK(Partition::best(small, 32).partial_bytes() == 32 * 16 * 27 * sizeof(float));
  CHECK(Partition::best(gradient(16, 16, 4), 32).parts() == 1);
}

TEST_CASE("a barrier is needed where two ranks meet, and one of them writes") {
  const auto needs_barrier = [](const Touch& first, const Touch& next) {
    Hazards hazards;
    hazards.add({&first, 1});
    return hazards.conflicts_with({&next, 1});
  };
  const std::vector<ByteRange> halves{{0, 64}, {64, 128}};
  const std::vector<ByteRange> whole{{0, 128}, {0, 128}};
  CHECK(!needs_barrier(touch(true, halves), touch(false, halves)));
  CHECK(!needs_barrier(touch(false, whole), touch(false, halves)));
  CHECK(needs_barrier(touch(true, halves), touch(false, whole)));
  CHECK(needs_barrier(touch(false, whole), touch(true, halves)));
  // Another buffer takes over the bytes, at another offset.
  CHECK(needs_barrier(touch(false, halves), touch(true, halves, 32)));
  CHECK(!needs_barrier(touch(false, halves), touch(true, halves, 128)));
  CHECK(!needs_barrier(touch(true, whole), touch(true, whole, 0, 1)));
}

}  // namespace tutti::test
