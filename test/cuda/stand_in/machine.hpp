// A stand-in for NVIDIA's driver, NVRTC, cuBLAS, cuDNN and NCCL, which simulates several GPUs on
// the CPU. Its libraries have the real ones' names, so LD_LIBRARY_PATH substitutes them.
//
// It takes the least helpful course that the real libraries' documents allow, and prints a line
// that starts with "stand-in: " for every breach of their rules. It shows nothing about speed.
//
//   TUTTI_STAND_IN_GPUS     how many GPUs there are (4)
//   TUTTI_STAND_IN_ARCH     their architecture; by default even ones are 80, and odd ones 90
//   TUTTI_STAND_IN_CACHE    where kernels' sources and their builds for the CPU are kept
//   TUTTI_STAND_IN_REFUSES  what fails, as it may on a real machine: any of `pinning`, `graphs`,
//                           `convolutions`, `epilogues`, and `workspace` for the best algorithm's
//                           memory
//   TUTTI_STAND_IN_NCCL_VERSION  what NCCL claims to be, such as 22105
//   TUTTI_STAND_IN_ONLY_COUNTS   if set, GPUs have 80 GiB, and queued work is counted but not done
#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "core/half.hpp"

struct CUctx_st {
  int gpu = 0;  // As CUDA_VISIBLE_DEVICES numbers it.
  int retained = 0;
  std::size_t allocated = 0;
  CUresult sticky = CUDA_SUCCESS;
};

namespace stand_in {

bool only_counts();
inline std::size_t gpu_bytes() { return std::size_t{only_counts() ? 80U : 2U} << 30; }

// What queued work adds to the counts.
struct Cost {
  long launches = 0;
  long flops = 0;  // Of a library's products.
  bool on_tensor_cores = false;
  long reduced_bytes = 0;  // Of an all-reduce.
};

// Queued work. Nothing runs until somebody asks whether a stream has finished.
struct Node {
  std::function<bool()> step;  // False while it waits for another process.
  std::vector<std::shared_ptr<Node>> after;
  CUcontext context = nullptr;
  int queue = 0;  // Nodes of one queue run in order.
  std::uint64_t number = 0;
  bool is_collective = false;
  std::thread::id thread = std::this_thread::get_id();
  bool done = false;
  Cost cost{};
  std::map<int, std::uint64_t> awaited{};  // By queue: the last collective that it must follow.
};
using Nodes = std::vector<std::shared_ptr<Node>>;

}  // namespace stand_in

struct CUgraph_st {
  stand_in::Nodes nodes;
  CUstream origin = nullptr;
  std::vector<CUstream> streams;
  bool spoilt = false;
};

struct CUstream_st {
  CUcontext context = nullptr;
  int queue = 0;
  stand_in::Nodes tail;  // What the next node must follow.
  std::shared_ptr<CUgraph_st> capture;
  stand_in::Nodes captured_tail;
  bool asked = false;
};

namespace stand_in {

// A broken rule. `code` is what the real driver would return, if it noticed.
struct Breach {
  CUresult code;
  std::string what;
};
inline void require(bool holds, const char* what, CUresult code = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Breach{code, what};
}
void report(const Breach& breach);

std::recursive_mutex& mutex();
// Runs the body of a call: under the lock, only after cuInit, and never in a forked child.
CUresult call(const std::function<void()>& body);
// The same, for one that needs a current context.
CUresult call_in_context(const std::function<void()>& body);
CUcontext current();
int physical_gpu(CUcontext context);
int arch_of(CUcontext context);
bool refuses(std::string_view what);

// This process's total of something, which tests find with dlsym:
//   "kernel launches" outside graphs, "captures", "graph instantiations", "graph launches"
//   "launches" of kernels and of libraries' routines, in graphs or not, and "nccl groups"
//   "flops" of the libraries' products, and "tensor core flops"
//   "reduced bytes" of all-reduces, and the "overlapped bytes" of those that were queued before the
//     latest product, which did not have to follow them
//   "host waits" for launches or collectives; "allocations" of GPU memory, and page-lockings
//   "locked bytes", and its "peak bytes" on a GPU
extern "C" long* stand_in_count(const char* what);

// The live handles of one type. Only one of the libraries may use each type.
template <class T>
class Handles {
 public:
  static T* add(T object) { return *live().insert(new T(std::move(object))).first; }
  static T& get(T* handle) {
    require(live().contains(handle), "a handle is null or destroyed", CUDA_ERROR_INVALID_HANDLE);
    return *handle;
  }
  static void remove(T* handle) {
    live().erase(&get(handle));
    delete handle;
  }

 private:
  static std::set<T*>& live() {
    static auto* const handles = new std::set<T*>;
    return *handles;
  }
};

// A factor as the GPU reads it: TF32 keeps ten bits of the fraction.
template <class T>
T operand(T value, bool tf32) {
  if constexpr (std::is_same_v<T, float>) {
    if (tf32) return std::bit_cast<float>((std::bit_cast<unsigned>(value) + 0x1000) & ~0x1FFFU);
  }
  return value;
}

struct Bf16 {
  Bf16() = default;
  explicit Bf16(float value) : bits(tutti::detail::to_bf16(value)) {}
  operator float() const { return tutti::detail::from_bf16(bits); }

  std::uint16_t bits = 0;
};

// streams.cpp
CUstream_st& live_stream(CUstream stream);
CUstream_st& stream_in_context(CUstream stream);
void enqueue(CUstream stream, std::function<void()> work, Cost cost = {});
void enqueue_collective(CUstream stream, std::function<bool()> step, Cost cost = {});
void note_host_wait();
// For calls that may wait for the whole GPU: these must not meet a capture or a queued collective.
void may_block(const char* call);

// memory.cpp. Returns where the bytes at a device address really are. The address itself is
// unreadable, as on a real GPU.
std::byte* resolve(CUcontext context, CUdeviceptr address, std::size_t bytes);
inline std::byte* resolve(CUcontext context, const void* address, std::size_t bytes) {
  return resolve(context, reinterpret_cast<CUdeviceptr>(address), bytes);
}

}  // namespace stand_in
