#include "device/cuda/device.hpp"

#include <algorithm>
#include <utility>

#include "core/message.hpp"
#include "device/cuda/blas.hpp"
#include "device/cuda/dnn.hpp"
#include "device/cuda/kernels/kernels.hpp"
#include "device/cuda/pinning.hpp"

namespace tutti::detail::cuda {
namespace {

bool uses(const std::vector<Argument>& arguments, ArgumentBase base) {
  return std::ranges::find(arguments, base, &Argument::base) != arguments.end();
}

}  // namespace

// A CUDA graph, as a Launch.
class CudaDevice::Recording final : public Launch {
 public:
  Recording(CudaDevice& device, std::shared_ptr<CUgraphExec_st> graph, Uses uses)
      : device_(device), graph_(std::move(graph)), uses_(uses) {}

  void run(std::span<void* const> /*buffers*/) override {
    device_.before_launch(uses_);
    if (!std::exchange(uploaded_, true)) device_.await_collectives();
    check(driver().cuGraphLaunch(graph_.get(), device_.streams()[Stream::compute]),
          "replay a plan");
  }
  const std::shared_ptr<CUgraphExec_st>& graph() const { return graph_; }

 private:
  CudaDevice& device_;
  std::shared_ptr<CUgraphExec_st> graph_;
  Uses uses_;
  bool uploaded_ = false;  // The first launch takes memory on the GPU.
};

CudaDevice::CudaDevice(int index, GpuOptions options)
    : options_(options),
      context_(std::make_shared<Context>(index)),
      cache_folder_(default_cache_folder()) {
  const DeviceGuard guard(*this);
  streams_.emplace(*context_);
  scratch_.push_back(allocate(scratch_size_));
  micro_batch_on_device_ = allocate(sizeof(MicroBatch));
  fault_on_device_ = allocate(sizeof(Fault));
  void* memory = nullptr;
  check(driver().cuMemAllocHost(&memory, sizeof(Fault)), "allocate page-locked memory");
  fault_on_cpu_ = context_->own(static_cast<Fault*>(memory), driver().cuMemFreeHost);
  clear_fault();
}

CudaDevice::~CudaDevice() {
  if (!context_->is_ours()) return;
  context_->while_current([this] {
    try {
      streams_->wait({});
    } catch (...) {  // NOLINT(bugprone-empty-catch): the GPU is lost, and nobody is left to tell.
    }
  });
  context_->close();
}

std::shared_ptr<void> CudaDevice::allocate(std::size_t bytes) {
  await_collectives();
  CUdeviceptr address = 0;
  const auto attempt = [&] {
    return driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {  // Release the memory that was dropped, and retry.
    streams_->wait({});
    context_->collect();
    result = attempt();
  }
  if (std::size_t free = 0, total = 0; result == CUDA_ERROR_OUT_OF_MEMORY) {
    driver().cuMemGetInfo(&free, &total);
    fail(describe(), " is out of memory: ", byte_size(bytes), " more is needed, and ",
         byte_size(free), " of ", byte_size(total),
         " is free; use more `slices`, so that each is smaller");
  }
  check(result, "allocate GPU memory");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver's addresses are integers.
  return context_->own(reinterpret_cast<void*>(address),
                       [](void* block) { driver().cuMemFree(address_of(block)); });
}

void CudaDevice::copy(void* to, const void* from, std::size_t bytes, Direction direction,
                      Stream stream) {
  const Driver& api = driver();
  if (direction == Direction::on_device) {
    if (bytes == 0 || to == from) return;
    return check(api.cuMemcpyDtoDAsync(address_of(to), address_of(from), bytes, streams()[stream]),
                 "copy on the GPU");
  }
  const bool to_cpu = direction == Direction::to_cpu;
  for (std::size_t done = 0; done < bytes;) {
    void* target = static_cast<std::byte*>(to) + done;
    const void* source = static_cast<const std::byte*>(from) + done;
    auto [length, pin] = first_segment(to_cpu ? target : source, bytes - done);
    if (pin) {
      busy_pins_.push_back(std::move(pin));
    } else {
      await_collectives();
    }
    check(to_cpu ? api.cuMemcpyDtoHAsync(target, address_of(source), length, streams()[stream])
                 : api.cuMemcpyHtoDAsync(address_of(target), source, length, streams()[stream]),
          to_cpu ? "copy from the GPU" : "copy to the GPU");
    done += length;
  }
}

// A copy costs the driver microseconds, so the short runs are left to one kernel. That reads a
// table of their rows' numbers from scratch memory.
void CudaDevice::copy_rows(std::byte* to, const std::byte* from, std::span<const RowRun> runs,
                           std::size_t row_bytes) {
  constexpr std::size_t long_run_bytes = 64 << 10;
  const auto table = std::make_shared<std::vector<std::int64_t>>();
  for (const RowRun& run : runs) {
    if (runs.size() == 1 || run.count * row_bytes >= long_run_bytes) {
      Device::copy_rows(to, from, {&run, 1}, row_bytes);
      continue;
    }
    for (std::int64_t i = 0; i < run.count; ++i)
      table->insert(table->end(), {run.from + i, run.to + i});
  }
  if (table->empty() || row_bytes == 0) return;
  busy_pins_.push_back(table);
  const bool in_words = (address_of(to) | address_of(from) | row_bytes) % 4 == 0;
  const DType unit = in_words ? DType::i32 : DType::u8;
  const auto width = static_cast<std::int64_t>(row_bytes / size_of(unit));
  for (std::span<const std::int64_t> rest = *table; !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), scratch_bytes / sizeof(std::int64_t)));
    const Kernel kernel = load(row_copier(unit, std::ssize(part) / 2, width));
    copy(scratch_.back().get(), part.data(), part.size_bytes(), Direction::to_device,
         Stream::compute);
    launch(kernel, std::array<void*, 2>{const_cast<std::byte*>(from), to}, Stream::compute);
    rest = rest.subspan(part.size());
  }
}

std::shared_ptr<void> CudaDevice::pin(void* memory, std::size_t bytes) {
  await_collectives();
  auto [pin, refusal] = pin_pages(context_, memory, bytes);
  if (refusal != CUDA_SUCCESS) {
    options_.on_fallback(Fallback::pageable_memory,
                         cat("the driver would not page-lock ", byte_size(bytes), ": ",
                             error_name(refusal), "; free some memory, or raise `ulimit -l`"));
  }
  return std::move(pin);
}

std::unique_ptr<Launch> CudaDevice::prepare(const Work& work) {
  if (const auto* matmul = std::get_if<work::Matmul>(&work); matmul && Blas::serves(*matmul)) {
    if (!blas_) blas_ = std::make_unique<Blas>(*this);
    return blas_->prepare(*matmul);
  }
  const auto generate = [this]<class Kind>(const Kind& kind) -> KernelCalls {
    if constexpr (std::is_same_v<Kind, work::LinearAlgebra>) {
      broken_invariant();  // The worker gives it to the CPU.
    } else if constexpr (std::is_same_v<Kind, work::Take>) {
      return kernels_for(kind, subject_number(kind.subject));
    } else if constexpr (std::is_same_v<Kind, work::ScatterAdd>) {
      return kernels_for(kind, subject_number(kind.subject), options_.deterministic);
    } else {
      return kernels_for(kind);
    }
  };
  // A convolution's plain kernels are seldom needed, and so are compiled only then.
  if (const auto* convolution = std::get_if<work::Convolution>(&work);
      convolution && !suits_depthwise(*convolution)) {
    if (!dnn_) dnn_ = std::make_unique<Dnn>(*this);
    return dnn_->prepare(*convolution,
                         [this, kind = *convolution] { return launch_all(kernels_for(kind)); });
  }
  return launch_all(std::visit(generate, work));
}

std::unique_ptr<Launch> CudaDevice::prepare_together(std::span<const work::Elementwise> works) {
  return launch_all(multi_tensor_kernels(works, context_->target().arch));
}

std::unique_ptr<Launch> CudaDevice::launch_all(KernelCalls calls) {
  for (const KernelCall& call : calls) {
    if (!micro_batch_setter_ && uses(call.arguments, micro_batch_address))
      micro_batch_setter_ = load(micro_batch_setter());
    if (call.scratch <= scratch_size_) continue;
    const std::int64_t size = std::max(call.scratch, 2 * scratch_size_);
    scratch_.push_back(allocate(size));
    scratch_size_ = size;
  }
  std::vector<Kernel> kernels;
  kernels.reserve(calls.size());
  for (KernelCall& call : calls) kernels.push_back(compile(std::move(call)));
  return launch_of([this, kernels = std::move(kernels)](std::span<void* const> buffers) {
    for (const Kernel& kernel : kernels) launch(kernel, buffers, Stream::compute);
  });
}

std::int64_t CudaDevice::subject_number(const std::string& subject) {
  const std::int64_t number = std::ranges::find(subjects_, subject) - subjects_.begin();
  if (number == std::ssize(subjects_)) subjects_.push_back(subject);
  return number;
}

CudaDevice::Kernel CudaDevice::load(KernelCall call) {
  Kernel kernel = compile(std::move(call));
  function_of(*kernel.module);
  return kernel;
}

CUfunction CudaDevice::function_of(Module& module) {
  if (module.function != nullptr) return module.function;
  const auto& [image, problem] = module.image.get();
  if (!problem.empty()) {
    options_.on_fallback(Fallback::no_kernel_cache,
                         problem + "; set TUTTI_CACHE_DIR to a folder that can be written");
  }
  await_collectives();
  CUmodule handle = nullptr;
  check(driver().cuModuleLoadData(&handle, image.data()), "load a kernel");
  module.owner = context_->own(handle, driver().cuModuleUnload);
  check(driver().cuModuleGetFunction(&module.function, handle, module.name.c_str()),
        "load a kernel");
  module.image = {};
  return module.function;
}

CudaDevice::Kernel CudaDevice::compile(KernelCall call) {
  auto found = modules_.find(call.source);
  if (found == modules_.end()) {
    Module module{call.name,
                  cached_image(prelude + call.source, context_->target(), cache_folder_)};
    found = modules_.emplace(std::move(call.source), std::move(module)).first;
  }
  words_.resize(std::max(words_.size(), call.arguments.size()));
  parameters_.resize(words_.size());
  const Uses used{uses(call.arguments, micro_batch_address), uses(call.arguments, fault_address)};
  return {&found->second, static_cast<unsigned>(call.blocks), static_cast<unsigned>(call.threads),
          std::move(call.arguments), used};
}

void CudaDevice::launch(const Kernel& kernel, std::span<void* const> buffers, Stream stream) {
  before_launch(kernel.uses);
  enqueue(kernel, buffers, stream);
}

void CudaDevice::enqueue(const Kernel& kernel, std::span<void* const> buffers, Stream stream) {
  const auto address = [&](int base) -> const void* {
    switch (base) {
      case immediate: return nullptr;
      case scratch_address: return scratch_.back().get();
      case micro_batch_address: return micro_batch_on_device_.get();
      case fault_address: return fault_on_device_.get();
      default: return buffers[base];
    }
  };
  for (std::size_t i = 0; i < kernel.arguments.size(); ++i) {
    words_[i] = address_of(address(kernel.arguments[i].base)) + kernel.arguments[i].bits;
    parameters_[i] = &words_[i];
  }
  check(driver().cuLaunchKernel(function_of(*kernel.module), kernel.blocks, 1, 1, kernel.threads, 1,
                                1, 0, streams()[stream], parameters_.data(), nullptr),
        "launch a kernel");
}

void CudaDevice::set_micro_batch(const MicroBatch& micro_batch) {
  Device::set_micro_batch(micro_batch);
  micro_batch_is_stale_ = true;
}

// Gets ready for a launch or, during a recording, remembers what the launch will need. A recording
// freezes its arguments, so kernels read the MicroBatch from device memory. It is written there
// only when a launch needs it, and as the arguments of a kernel, so that no CPU buffer has to stay
// alive for a copy.
void CudaDevice::before_launch(Uses uses) {
  if (streams_->capturing()) {
    recorded_uses_ = {recorded_uses_.micro_batch || uses.micro_batch,
                      recorded_uses_.fault || uses.fault};
    return;
  }
  may_have_fault_ |= uses.fault;
  if (!uses.micro_batch || !micro_batch_is_stale_) return;
  const auto words = std::span(micro_batch_setter_->arguments).last<3>();
  words[0].bits = micro_batch().random_key;
  words[1].bits = micro_batch().first_in_team;
  words[2].bits = micro_batch().first_in_worker;
  enqueue(*micro_batch_setter_, {}, Stream::compute);
  micro_batch_is_stale_ = false;
}

std::unique_ptr<Launch> CudaDevice::record(const std::function<void()>& body,
                                           std::unique_ptr<Launch> replaced) {
  await_collectives();
  for (auto& [source, module] : modules_) function_of(module);  // A capture may load nothing.
  recorded_uses_ = {};
  auto [graph, refusal] =
      streams_->capture(body, replaced ? static_cast<Recording&>(*replaced).graph() : nullptr);
  if (graph) return std::make_unique<Recording>(*this, std::move(graph), recorded_uses_);
  options_.on_fallback(Fallback::single_launches,
                       "the driver would not make the graph: " + error_name(refusal));
  return nullptr;
}

void CudaDevice::await_collectives() {
  if (collective_wait_) collective_wait_();
  collective_wait_ = {};
}

void CudaDevice::clear_fault() {
  check(driver().cuMemsetD8Async(address_of(fault_on_device_.get()), 0, sizeof(Fault),
                                 streams()[Stream::compute]),
        "clear GPU memory");
}

void CudaDevice::wait(const std::function<void()>& poll) {
  if (may_have_fault_) {
    check(driver().cuMemcpyDtoHAsync(fault_on_cpu_.get(), address_of(fault_on_device_.get()),
                                     sizeof(Fault), streams()[Stream::compute]),
          "copy from the GPU");
  }
  streams_->wait(poll);
  collective_wait_ = {};
  busy_pins_.clear();
  context_->collect();
  if (!std::exchange(may_have_fault_, false) || fault_on_cpu_->raised == 0) return;

  clear_fault();
  work::Indexing failed{};
  failed.subject = subjects_.at(fault_on_cpu_->subject);
  failed.table.length = fault_on_cpu_->length;
  throw failed.bad_index(fault_on_cpu_->index);
}

}  // namespace tutti::detail::cuda
