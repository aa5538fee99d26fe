// A stand-in for NVIDIA's driver, NVRTC, cuBLAS and NCCL, which plays several GPUs on the host. It
// is one library under all four names, so LD_LIBRARY_PATH puts it behind the plugin's table.
//
// It takes the least helpful course that the real libraries' documents allow, and prints a line
// that starts with "stand-in: " for every breach of their rules. It shows nothing about speed.
//
//   TUTTI_STAND_IN_GPUS   how many GPUs there are (4); even ones are sm_80, and odd ones sm_90
//   TUTTI_STAND_IN_CACHE  where kernels' sources and host builds are kept
#pragma once

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

struct CUctx_st {
  int gpu = 0;  // As CUDA_VISIBLE_DEVICES numbers it.
  int retained = 0;
  std::size_t allocated = 0;
  CUresult sticky = CUDA_SUCCESS;
};

namespace stand_in {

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

// The live handles of one type.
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
inline double operand(double value, bool /*tf32*/) { return value; }
inline float operand(float value, bool tf32) {
  return tf32 ? std::bit_cast<float>((std::bit_cast<unsigned>(value) + 0x1000) & ~0x1FFFU) : value;
}

// streams.cpp
CUstream_st& stream_in_context(CUstream stream);
void enqueue(CUstream stream, std::function<void()> work);
void enqueue_collective(CUstream stream, std::function<bool()> step);
// For calls that may wait for the whole GPU: these must not meet a capture or a queued collective.
void may_block(const char* call);

// memory.cpp. Where the bytes at a device address really are; the host cannot read the address.
std::byte* resolve(CUcontext context, CUdeviceptr address, std::size_t bytes);
inline std::byte* resolve(CUcontext context, const void* address, std::size_t bytes) {
  return resolve(context, reinterpret_cast<CUdeviceptr>(address), bytes);
}

}  // namespace stand_in
