// A table of work with awkward sizes and values, and a check of any device against the reference.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "device/device.hpp"

namespace tutti::test {

// An element may be off by `relative * |expected| + absolute`, both in units of its dtype's
// epsilon. Integers, NaN and infinities must always match.
struct Tolerance {
  double relative = 0, absolute = 0;
};

struct WorkCase {
  struct Output {
    DType dtype;
    std::int64_t count;
  };

  std::string name;  // Starts with the kind of work, as "matmul f32 ...".
  detail::Work work;
  std::vector<Array> inputs;
  std::vector<Output> outputs;
  Tolerance tolerance{};
  detail::MicroBatch micro_batch{};
  bool in_place = false;  // The first output has the address of the first input.
  bool updates = false;   // The last of `inputs` is instead the sole output's initial value.
};

const std::vector<WorkCase>& work_cases();
std::vector<WorkCase> attention_cases_for_gpus();  // They take only some, and round more.
std::vector<WorkCase> fused_cases_for_gpus();      // Programs that no other device is given.

struct CheckOptions {
  // Whether a second run, on buffers that are aligned only to their elements, must give the very
  // same bits. It must be within the tolerance in any case.
  bool same_bits = true;
};

// How `device` departs from the reference device, or "" if it does not. That covers values, errors
// and writes outside the outputs. The caller enters the device.
std::string check_case(detail::Device& device, const WorkCase& c, CheckOptions options = {});

// Enters the device and checks every case of a kind that it is given. Returns a line for each that
// fails.
std::vector<std::string> check_device(detail::Device& device, CheckOptions options = {});

}  // namespace tutti::test
