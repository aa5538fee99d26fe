#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <map>

#include "core/message.hpp"
#include "core/storage.hpp"
#include "test/support/work_cases.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using Bytes = std::vector<std::byte>;

constexpr std::size_t margin = alignment;
constexpr std::byte filler{0x5A};

struct Outcome {
  std::string error;  // What the device threw.
  std::string fault;  // What it did wrong.
  std::vector<Bytes> outputs;
};

// A buffer on the device with a margin on both sides, and copies of it in CPU memory.
struct Guarded {
  Guarded(Device& device, const std::byte* contents, std::size_t size, std::size_t shift)
      : start(margin + shift),
        bytes(size),
        before(start + bytes + margin, filler),
        after(before.size()),
        memory(device.allocate(before.size())) {
    if (contents != nullptr) std::copy_n(contents, bytes, &before[start]);
  }
  void* address() const {
    return bytes == 0 ? nullptr : static_cast<std::byte*>(memory.get()) + start;
  }

  std::size_t start, bytes;
  Bytes before, after;
  std::shared_ptr<void> memory;
};

Outcome run(Device& device, Launch& launch, const WorkCase& c, bool misaligned) {
  std::vector<Guarded> buffers;
  const auto add = [&](DType dtype, const std::byte* contents, std::int64_t count) {
    const std::size_t shift = misaligned ? (1 + 2 * (buffers.size() % 3)) * size_of(dtype) : 0;
    buffers.emplace_back(device, contents, count * size_of(dtype), shift);
  };
  for (const Array& input : c.inputs) add(input.dtype(), data_of(input), input.size());
  for (const auto& output : std::span(c.outputs).subspan(c.in_place || c.updates ? 1 : 0))
    add(output.dtype, nullptr, output.count);
  std::vector<void*> addresses;
  for (Guarded& b : buffers) {
    device.copy(b.memory.get(), b.before.data(), b.before.size(), Direction::to_device,
                Stream::compute);
    addresses.push_back(b.address());
  }
  if (c.in_place) addresses.insert(addresses.begin() + std::ssize(c.inputs), addresses[0]);

  Outcome outcome;
  try {
    device.set_micro_batch(c.micro_batch);
    launch.run(addresses);
    device.wait([] {});
  } catch (const Error& error) {
    outcome.error = error.what();
  }
  for (Guarded& b : buffers) {
    device.copy(b.after.data(), b.memory.get(), b.after.size(), Direction::to_cpu, Stream::compute);
  }
  device.wait([] {});

  for (std::size_t i = 0; i < buffers.size(); ++i) {
    Guarded& b = buffers[i];
    if ((c.in_place && i == 0) || i + (c.updates ? 1 : 0) >= c.inputs.size()) {
      outcome.outputs.emplace_back(&b.after[b.start], &b.after[b.start + b.bytes]);
      std::ranges::copy(outcome.outputs.back(), &b.before[b.start]);
    }
    if (b.before != b.after) outcome.fault = cat("wrote where it may not, at buffer ", i);
  }
  return outcome;
}

template <class T>
bool is_close(T got, T expected, Tolerance tolerance) {
  if constexpr (is_half_type<T>) {
    const double units = std::is_same_v<T, BFloat16> ? 0x1p16 : 0x1p13;  // Of f32, in one of T's.
    return is_close(static_cast<float>(got), static_cast<float>(expected),
                    {tolerance.relative * units, tolerance.absolute * units});
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected)) return std::isnan(got);
    if (std::isfinite(expected)) {
      using Limits = std::numeric_limits<T>;
      const double size = std::max(std::abs(expected), Limits::min());
      return std::abs(double{got} - expected) <=
             Limits::epsilon() * tolerance.relative * size + Limits::epsilon() * tolerance.absolute;
    }
  }
  return static_cast<Widened<T>>(got) == static_cast<Widened<T>>(expected);
}

std::string difference(const Outcome& got, const Outcome& expected, const WorkCase& c) {
  if (!got.fault.empty()) return got.fault;
  if (got.error != expected.error) {
    return cat("threw \"", got.error, "\", but the reference threw \"", expected.error, "\"");
  }
  if (!got.error.empty()) return "";
  std::string found;
  for (std::size_t o = 0; o < c.outputs.size() && found.empty(); ++o) {
    const DType dtype = c.outputs[o].dtype;
    // As bytes, a bool that is neither 0 nor 1 shows.
    with_any_type(dtype == DType::boolean ? DType::u8 : dtype, [&]<class T>(T) {
      const auto* a = reinterpret_cast<const T*>(got.outputs[o].data());
      const auto* b = reinterpret_cast<const T*>(expected.outputs[o].data());
      for (std::int64_t i = 0; i < c.outputs[o].count && found.empty(); ++i) {
        if (is_close(a[i], b[i], c.tolerance)) continue;
        found = cat(std::setprecision(17), "element ", i, " of output ", o, " is ",
                    +Widened<T>(a[i]), ", not ", +Widened<T>(b[i]));
      }
    });
  }
  return found;
}

Outcome run_on_reference(const WorkCase& c) {
  const auto reference = open_reference_device();
  return run(*reference, *reference->prepare(c.work), c, false);
}

std::string compare(Device& device, const WorkCase& c, const Outcome& expected,
                    CheckOptions options) {
  const auto launch = device.prepare(c.work);
  const Outcome aligned = run(device, *launch, c, false);
  if (auto found = difference(aligned, expected, c); !found.empty()) return found;
  const Outcome shifted = run(device, *launch, c, true);
  if (auto found = difference(shifted, expected, c); !found.empty()) return "misaligned, " + found;
  const bool differs = expected.error.empty() && aligned.outputs != shifted.outputs;
  return options.same_bits && differs ? "the bits depend on the alignment of the buffers" : "";
}

}  // namespace

std::string check_case(Device& device, const WorkCase& c, CheckOptions options) {
  return compare(device, c, run_on_reference(c), options);
}

std::vector<std::string> check_device(Device& device, CheckOptions options) {
  static std::map<const WorkCase*, Outcome> expected;  // The reference takes most of the time.
  std::vector<std::string> failures;
  device.enter();
  for (const WorkCase& c : work_cases()) {
    const bool is_for_cpus = std::holds_alternative<work::LinearAlgebra>(c.work) ||
                             std::holds_alternative<work::Attention>(c.work);
    if (is_for_cpus && !device.is_cpu()) continue;
    std::string found;
    try {
      if (!expected.contains(&c)) expected[&c] = run_on_reference(c);
      found = compare(device, c, expected[&c], options);
    } catch (const Error& error) {
      found = error.what();
    }
    if (!found.empty()) failures.push_back(c.name + ": " + found);
  }
  device.leave();
  return failures;
}

}  // namespace tutti::test
