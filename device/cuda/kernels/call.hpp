// A generated kernel and its arguments, as plain data. Nothing in this folder needs CUDA.
//
// Extents and constants are arguments, not source, so that one compiled kernel serves every shape.
// Grids do not depend on the GPU, and kernels stride over whatever the grid does not cover.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.hpp"

namespace tutti::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr std::int64_t most_blocks = 4096;
inline constexpr std::int64_t scratch_bytes = 4 << 20;

// What an Argument may name besides the buffers of its launch, which count from 0.
enum Place : std::int8_t {
  immediate = -1,
  scratch_place = -2,        // Shared by the kernels of the compute lane, which run in order.
  micro_batch_address = -3,  // A MicroBatch.
  fault_place = -4,          // A Fault.
};

// The first bad index since the last wait. The prelude declares the same for the device.
struct Fault {
  std::uint32_t raised;
  std::int64_t subject, index, length;
};

struct Argument {
  int place;
  std::uint64_t bits;  // The value, or the offset in bytes from the place.
};

struct KernelCall {
  std::string name;
  std::string source;  // To follow the prelude.
  std::vector<Argument> arguments;
  std::int64_t blocks;
  std::int64_t scratch = scratch_bytes;  // How much of scratch_place it may use.
};
using KernelCalls = std::vector<KernelCall>;

// Declares a kernel's parameters and gathers their values in one go, so that they cannot disagree.
class KernelBuilder {
 public:
  explicit KernelBuilder(std::string_view name) { call_.name = "tutti_" + std::string(name); }

  KernelBuilder& declare(std::string_view text);  // Goes before the kernel.
  KernelBuilder& type(std::string_view alias, DType dtype);
  KernelBuilder& pointer(std::string_view declaration, int place, std::int64_t offset = 0);
  KernelBuilder& integer(std::string_view name, std::int64_t value);  // i64
  KernelBuilder& number(std::string_view name, DType dtype, Number value);
  KernelCall finish(std::string_view body, std::int64_t blocks);

 private:
  KernelBuilder& parameter(std::string_view declaration, Argument argument);

  KernelCall call_{};
  std::string parameters_;
};

const char* type_name(DType dtype);
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t blocks_for(std::int64_t threads) {
  return divide_up(threads, block_threads);
}

// The types and helpers that every kernel may use.
extern const char* const prelude;

}  // namespace tutti::detail::cuda
