// A generated kernel and its arguments, as plain data, and the builder that writes them. CudaDevice
// compiles and launches the result, so nothing in this folder needs CUDA.
//
// Extents and constants are arguments and not part of the source, so one compiled kernel serves
// every shape. The grid does not depend on the GPU, and kernels loop over whatever it does not
// cover.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtype.hpp"
#include "core/reduce_op.hpp"

namespace tutti::detail::cuda {

inline constexpr int block_threads = 256;
inline constexpr std::int64_t most_blocks = 4096;
inline constexpr std::int64_t scratch_bytes = 4 << 20;

// What an Argument is relative to. Numbers from 0 up stand for the buffers of the launch.
enum ArgumentBase : std::int8_t {
  immediate = -1,            // Nothing: the argument is a value. As a pointer, it is null.
  scratch_address = -2,      // Memory shared by the compute stream's kernels, which run in order.
  micro_batch_address = -3,  // The device's MicroBatch.
  fault_address = -4,        // The device's Fault.
};

// The first bad index that a kernel has met since the last wait. The prelude declares the same
// struct for the GPU.
struct Fault {
  std::uint32_t raised;
  std::int64_t subject, index, length;
};

struct Argument {
  int base;            // A buffer's index, or an ArgumentBase.
  std::uint64_t bits;  // The value, or the offset in bytes from the base.
};

struct KernelCall {
  std::string name;
  std::string source;  // It is compiled after the prelude.
  std::vector<Argument> arguments;
  std::int64_t blocks;
  std::int64_t scratch = scratch_bytes;  // How many bytes of scratch memory it may use.
  int threads = block_threads;
  // The parts of `source`: what precedes the kernel, the declaration of each parameter, the body.
  std::string preamble{};
  std::vector<std::string> parameters{};
  std::string body{};
};
using KernelCalls = std::vector<KernelCall>;

// Declares each of a kernel's parameters together with its value, so that the two cannot disagree.
class KernelBuilder {
 public:
  explicit KernelBuilder(std::string_view name) { call_.name = "tutti_" + std::string(name); }

  KernelBuilder& declare(std::string_view text);  // Adds source before the kernel.
  KernelBuilder& type(std::string_view alias, DType dtype);
  KernelBuilder& pointer(std::string_view declaration, int base, std::int64_t offset = 0);
  KernelBuilder& integer(std::string_view name, std::int64_t value);  // Adds an i64 parameter.
  KernelBuilder& number(std::string_view name, DType dtype, Number value);
  // Has the compiler use so few registers that this many blocks, of so many threads, fit on a
  // multiprocessor.
  KernelBuilder& resident(int blocks, int threads = block_threads);
  KernelCall finish(std::string_view body, std::int64_t blocks);

 private:
  KernelBuilder& parameter(std::string_view declaration, Argument argument);

  KernelCall call_{};
  std::string bounds_ = "THREADS";
};

const char* type_name(DType dtype);
const char* function_name(ReduceOp op);  // In the prelude.
// The type for indices up to `reach`. A GPU divides 32-bit numbers several times faster. The margin
// is for the last step of a loop.
constexpr DType index_type(std::int64_t reach) {
  return reach < (std::int64_t{1} << 31) - 16 * most_blocks * block_threads ? DType::i32
                                                                            : DType::i64;
}
constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t blocks_for(std::int64_t threads) {
  return divide_up(threads, block_threads);
}

// The source of the types and helpers that every kernel may use.
extern const char* const prelude;

}  // namespace tutti::detail::cuda
