// The Device for one NVIDIA GPU. Matmuls go to cuBLAS (blas.hpp) and convolutions to cuDNN
// (dnn.hpp). All other work runs as kernels that kernels/ generates and compiler.hpp compiles.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "device/cuda/compiler.hpp"
#include "device/cuda/context.hpp"
#include "device/cuda/kernels/call.hpp"
#include "device/cuda/streams.hpp"
#include "device/gpus.hpp"

namespace tutti::detail::cuda {

class Blas;
class Dnn;

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, GpuOptions options);
  ~CudaDevice() override;

  std::string describe() const override { return context_->name(); }
  bool is_cpu() const override { return false; }
  void enter() override { context_->push(); }
  void leave() noexcept override { context_->pop(); }

  std::shared_ptr<void> allocate(std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes, Direction direction,
            Stream stream) override;
  void copy_rows(std::byte* to, const std::byte* from, std::span<const RowRun> runs,
                 std::size_t row_bytes) override;
  std::shared_ptr<void> pin(void* memory, std::size_t bytes) override;

  std::unique_ptr<Launch> prepare(const Work& work) override;
  std::unique_ptr<Launch> prepare_together(std::span<const work::Elementwise> works) override;
  void set_micro_batch(const MicroBatch& micro_batch) override;
  void order(Stream later, Stream earlier) override { streams_->order(later, earlier); }
  std::unique_ptr<Launch> record(const std::function<void()>& body,
                                 std::unique_ptr<Launch> replaced) override;
  void wait(const std::function<void()>& poll) override;

  // The rest is for this device's launches, and for the NCCL communicator.

  const GpuOptions& options() const { return options_; }
  Context& context() const { return *context_; }
  const StreamSet& streams() const { return *streams_; }

  // Whether a kernel or a recording reads the MicroBatch, and whether it may raise the Fault.
  struct Uses {
    bool micro_batch = false;
    bool fault = false;
  };
  // Another thread compiles the image, so a plan's kernels are compiled side by side.
  struct Module {
    std::string name;
    std::shared_future<CachedImage> image;  // Dropped once it is loaded.
    std::shared_ptr<CUmod_st> owner{};
    CUfunction function = nullptr;
  };
  struct Kernel {
    Module* module;
    unsigned blocks, threads;
    std::vector<Argument> arguments;
    Uses uses;
  };
  Kernel load(KernelCall call);  // The result can be launched without waiting for anything.
  void launch(const Kernel& kernel, std::span<void* const> buffers, Stream stream);

  // Many driver calls may wait for the whole GPU, with no way to give up: allocating, loading a
  // kernel, and copying pageable memory. If a collective is queued and its peer is dead, they would
  // wait for ever. So whoever queues a collective registers a `wait` for it that throws in that
  // case, and every such driver call is preceded by `await_collectives`, which runs that wait.
  void await_collectives_by(std::function<void()> wait) { collective_wait_ = std::move(wait); }
  void await_collectives();

 private:
  class Recording;

  Kernel compile(KernelCall call);  // Its first launch waits for the compiler, and loads it.
  std::unique_ptr<Launch> launch_all(KernelCalls calls);
  CUfunction function_of(Module& module);
  void enqueue(const Kernel& kernel, std::span<void* const> buffers, Stream stream);
  std::int64_t subject_number(const std::string& subject);
  void before_launch(Uses uses);
  void clear_fault();

  GpuOptions options_;
  std::shared_ptr<Context> context_;
  std::optional<StreamSet> streams_;
  std::filesystem::path cache_folder_;
  std::function<void()> collective_wait_;         // Empty if no collective is queued.
  std::vector<std::shared_ptr<void>> busy_pins_;  // The pins and CPU memory of queued copies.

  std::unordered_map<std::string, Module> modules_;  // Keyed by source.
  std::unique_ptr<Blas> blas_;                       // Made for the first matmul.
  std::unique_ptr<Dnn> dnn_;                         // Made for the first convolution.
  // New launches use the last of these blocks. Recordings may still use the earlier, smaller ones.
  std::vector<std::shared_ptr<void>> scratch_;
  std::int64_t scratch_size_ = scratch_bytes;
  std::vector<std::uint64_t> words_;  // The arguments of the kernel being launched,
  std::vector<void*> parameters_;     // and their addresses.

  std::shared_ptr<void> micro_batch_on_device_;
  std::optional<Kernel> micro_batch_setter_;
  bool micro_batch_is_stale_ = true;

  std::shared_ptr<void> fault_on_device_;
  std::shared_ptr<Fault> fault_on_cpu_;
  bool may_have_fault_ = false;
  // What each Take or ScatterAdd indexes, by Fault::subject.
  std::vector<std::string> subjects_;

  Uses recorded_uses_;  // What the recording that is being made uses.
};

}  // namespace tutti::detail::cuda
