// The stand-in proves something only if it refuses what a GPU refuses. Each test breaks a rule.
#include <doctest/doctest.h>

#include <array>
#include <csignal>

#include "collectives/nccl/comm_handle.hpp"
#include "core/message.hpp"
#include "device/cuda/device.hpp"
#include "test/cuda/child.hpp"

namespace tutti::test {
namespace {

using namespace detail;
using namespace detail::cuda;

// What the stand-in printed, and what was thrown, while `body` used GPU `index`.
std::string complaints(const std::function<void(CudaDevice&)>& body, int index = 0) {
  return output_of_child([&] {
    std::signal(SIGSEGV, SIG_DFL);  // Not doctest's handler.
    CudaDevice device(index, {});
    device.enter();
    body(device);
    device.wait({});
    return "";
  });
}

#define CHECK_CAUGHT(words, ...)                                           \
  CHECK(doctest::String(complaints([&]([[maybe_unused]] CudaDevice& gpu) { \
                          __VA_ARGS__;                                     \
                        }).c_str()) == doctest::Contains(words))

void launch(CudaDevice& gpu, const char* body, void* out, unsigned blocks = 1) {
  auto kernel = gpu.load(KernelBuilder("rule_breaker").pointer("int* out", 0).finish(body, 1));
  kernel.blocks = blocks;
  gpu.launch(kernel, {&out, 1}, Stream::compute);
}

int read_back(CudaDevice& gpu, const void* block) {
  int value = 0;
  gpu.copy(&value, block, sizeof value, Direction::to_cpu, Stream::compute);
  gpu.wait({});
  return value;
}

constexpr const char* write_one = "*out = 1;";

TEST_CASE("a program that keeps the rules gets no complaint") {
  CHECK(complaints([](CudaDevice& gpu) {
          const auto block = gpu.allocate(4);
          launch(gpu, write_one, block.get());
          ensure(read_back(gpu, block.get()) == 1);
        }) == "");
}

TEST_CASE("device memory is poisoned, bounded and out of the CPU's reach") {
  CHECK_CAUGHT("fefefefe", fail(std::hex, read_back(gpu, gpu.allocate(4).get())));
  CHECK_CAUGHT("crashed", fail(*static_cast<int*>(gpu.allocate(4).get())));
  CHECK_CAUGHT("crashed", launch(gpu, "out[2] = 1;", gpu.allocate(8).get()));
  CHECK_CAUGHT("not inside one live block", read_back(gpu, gpu.allocate(3).get()));
  int on_cpu = 0;
  CHECK_CAUGHT("device memory", launch(gpu, write_one, &on_cpu));
  const auto use_another = [](CudaDevice& gpu) {
    const auto block = gpu.allocate(4);
    CudaDevice other(1, {});
    const DeviceGuard guard(other);
    read_back(other, block.get());
  };
  CHECK_CAUGHT("another GPU", use_another(gpu));
  CUdeviceptr address = 0;
  CHECK_CAUGHT("no bytes", driver().cuMemAlloc(&address, 0));
}

TEST_CASE("work is put off, and streams without an event between them fall out of order") {
  const auto read_too_early = [](CudaDevice& gpu) {
    static int value = 0;
    gpu.copy(&value, gpu.allocate(4).get(), 4, Direction::to_cpu, Stream::copy);
    fail("still ", value);
  };
  CHECK_CAUGHT("still 0", read_too_early(gpu));
  const auto forget_to_order = [](CudaDevice& gpu) {
    for (int turn = 0; turn < 8; ++turn) {
      const auto block = gpu.allocate(4);
      gpu.copy(block.get(), &turn, 4, Direction::to_device, Stream::copy);
      if (read_back(gpu, block.get()) != turn) fail("out of order");
    }
  };
  CHECK_CAUGHT("out of order", forget_to_order(gpu));
}

TEST_CASE("launches are checked") {
  CHECK_CAUGHT("an empty grid", launch(gpu, write_one, nullptr, 0));
  CHECK_CAUGHT("different barriers", launch(gpu, "if (threadIdx.x < 9) __syncthreads();", nullptr));
  CHECK_CAUGHT("no context is current", gpu.leave(); gpu.allocate(4));
  CHECK_CAUGHT("after a fork", in_child([&] { return cat(gpu.allocate(4)); }));
  CHECK_CAUGHT("during a capture", gpu.record([&] { gpu.allocate(4); }, nullptr));
}

TEST_CASE("page-locking is checked") {
  alignas(65536) static std::array<std::byte, 2 * 65536> on_cpu;
  const auto lock = [](std::size_t bytes) { driver().cuMemHostRegister(on_cpu.data(), bytes, 0); };
  CHECK_CAUGHT("whole pages", lock(100));
  CHECK_CAUGHT("locked twice", lock(65536); lock(65536));
  CHECK_CAUGHT("only partly", lock(65536);
               gpu.copy(gpu.allocate(on_cpu.size()).get(), on_cpu.data(), on_cpu.size(),
                        Direction::to_device, Stream::copy));
}

TEST_CASE("leading dimensions are checked") {
  cublasHandle_t handle = nullptr;
  const float one = 1;
  CHECK_CAUGHT("leading dimension", cublas().cublasCreate(&handle);
               cublas().cublasGemmStridedBatchedEx_64(
                   handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 2, 3, &one, nullptr, CUDA_R_32F, 2, 0,
                   nullptr, CUDA_R_32F, 3, 0, &one, nullptr, CUDA_R_32F, 2, 0, 1,
                   CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

// Two ranks, on GPUs 0 and `second_gpu`, each sum `counts[rank]` numbers. Rank 0 then does `next`.
doctest::String sum_on_two(int second_gpu, std::array<int, 2> counts,
                           const std::function<void(CudaDevice&)>& next) {
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  const Descriptor in(ends[0]);
  const Descriptor out(ends[1]);
  const auto as_rank = [&](int rank) {
    const auto body = [&](CudaDevice& gpu) {
      const auto share = [&](std::span<std::byte> id, Group /*members*/) {
        ensure((rank == 0 ? write(out.get(), id.data(), id.size())
                          : read(in.get(), id.data(), id.size())) > 0);
      };
      const auto block = gpu.allocate(64);
      NcclCommHandle handle(gpu.context(), {rank, 2, share, [](const auto& wait) { wait({}); }},
                            {0, 1, 2});
      handle.connect();
      const NcclCommHandle::Call call = [&](ncclComm_t comm) {
        return nccl().ncclAllReduce(block.get(), block.get(), counts[rank], ncclInt32, ncclSum,
                                    comm, gpu.streams()[Stream::collective]);
      };
      handle.issue({&call, 1});
      if (rank == 0) next(gpu);
      gpu.wait([&] { handle.ready(); });
    };
    return complaints(body, rank == 0 ? 0 : second_gpu);
  };
  const Child second([&] { return as_rank(1); });
  const std::string first = as_rank(0);
  return (first + second.join()).c_str();
}

TEST_CASE("collectives are checked") {
  const auto nothing = [](CudaDevice& /*gpu*/) {};
  CHECK(sum_on_two(1, {4, 4}, nothing) == "");
  CHECK(sum_on_two(0, {4, 4}, nothing) == doctest::Contains("share a GPU"));
  CHECK(sum_on_two(1, {4, 5}, nothing) == doctest::Contains("do not match"));
  CUdeviceptr address = 0;
  CHECK(sum_on_two(1, {4, 4}, [&](CudaDevice& /*gpu*/) { driver().cuMemAlloc(&address, 4); }) ==
        doctest::Contains("may wait for a queued collective"));
}

}  // namespace
}  // namespace tutti::test
