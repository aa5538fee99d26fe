// The backend of a device that has its own memory, and runs queued work later.
#include <algorithm>
#include <unordered_map>

#include "collectives/gpu.hpp"
#include "core/fast_paths.hpp"
#include "core/storage.hpp"
#include "worker/backend/backend.hpp"

namespace tutti::detail {
namespace {

// Whether a source is a variable whose rows are picked by index. Those are picked on the GPU.
bool is_picked_on_gpu(const command::Source& source) {
  return source.handle.id != 0 && source.indices != nullptr;
}

class GpuBackend final : public Backend {
 public:
  GpuBackend(Device& device, Mailbox& mailbox, const command::Open& open)
      : Backend(device, mailbox),
        communicator_(open_gpu_communicator(device, mailbox, *shared_memory_,
                                            {open.staging.data, open.staging.size},
                                            open.use_nccl)) {}

  Communicator& communicator() override { return *communicator_; }

  // A buffer is allocated when its id is first seen. One without an id is in CPU memory.
  std::byte* address(const BufferHandle& handle) override {
    if (handle.id == 0) return handle.bytes.data;
    std::shared_ptr<void>& memory = held_[handle.id];
    if (!memory && handle.bytes.size != 0) memory = device.allocate(handle.bytes.size);
    return static_cast<std::byte*>(memory.get());
  }

  void pin(const BufferHandle& pages) override {
    if (!held_.contains(pages.id)) held_[pages.id] = device.pin(pages.bytes.data, pages.bytes.size);
  }
  void forget(std::uint64_t id) override { held_.erase(id); }

  std::byte* upload(const BufferHandle& constant) override {
    if (!held_.contains(constant.id)) {
      const std::shared_ptr<void> memory = device.allocate(constant.bytes.size);
      device.copy(memory.get(), constant.bytes.data, constant.bytes.size, Direction::to_device,
                  Stream::compute);
      held_[constant.id] = memory;
    }
    return static_cast<std::byte*>(held_[constant.id].get());
  }

  void mirror(Array& array, void* /*buffer*/) override {
    if (data_of(array) == nullptr) Access::data(array) = allocate(bytes_of(array));
  }

  // All the variables of a call share one list of indices, which is uploaded once.
  void begin_call(const command::Call& call, std::int64_t rows) override {
    const auto variable = std::ranges::find_if(call.sources, is_picked_on_gpu);
    if (variable == call.sources.end()) return;
    const std::size_t bytes = static_cast<std::size_t>(rows) * sizeof(std::int64_t);
    if (rows > indices_capacity_) {
      indices_ = device.allocate(bytes);
      indices_capacity_ = rows;
    }
    device.copy(indices_.get(), variable->indices, bytes, Direction::to_device, Stream::compute);
  }

  void copy_rows(const RowCopy& copy, Stream stream) override {
    const command::Source& source = copy.source;
    std::byte* share = address(source.handle) + source.offset;
    if (is_picked_on_gpu(source)) return pick_on_gpu(copy, share);
    const std::size_t offset = copy.rows.first * copy.row_bytes;
    const std::size_t bytes = copy.rows.count * copy.row_bytes;
    // An input that is not page-locked, as a picked one never is, goes through the staging block.
    std::byte* from = (source.staging != nullptr ? source.staging : share) + offset;
    if (source.indices != nullptr) {
      pick_rows(from, share, std::span(source.indices + copy.rows.first, copy.rows.count),
                copy.row_bytes);
    } else {
      copy_bytes(from, share + offset, bytes);  // This does nothing if there is no staging block.
    }
    device.copy(copy.to, from, bytes,
                source.handle.id == 0 ? Direction::to_device : Direction::on_device, stream);
  }

  bool can_prefetch(const command::Source& source) const override { return source.handle.id == 0; }
  bool records_launches() const override { return is_enabled(FastPath::graphs); }

  void synchronize() override {
    mailbox.wait_polling([this](const Mailbox::Poll& poll) {
      device.wait([&] {
        poll();
        communicator_->poll();
      });
    });
  }

  // A GPU's failure may surface only in this wait. The barrier tells every rank of it, so that
  // either all ranks abandon their collectives or none does.
  void finish_command(bool alone) override {
    synchronize();
    if (!alone) mailbox.barrier();
  }

  void drain(bool alone) noexcept override {
    // After a loss the master loads this flag, and gives a draining rank longer before killing it.
    mailbox.rank_state().draining.store(true);
    try {
      const DeviceGuard guard(device);
      if (!alone) communicator_->abandon();
      device.wait([] {});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first failure is reported.
    }
    mailbox.rank_state().draining.store(false);
  }

 private:
  void pick_on_gpu(const RowCopy& copy, std::byte* table) {
    if (!copy.cached_launch) {
      // The launch must serve a variable of any length, since that is no part of a plan's key. The
      // master has checked the indices, so the launch is given a length that passes them all.
      const AxisSplit any_length{1, std::int64_t{1} << 56,
                                 static_cast<std::int64_t>(copy.row_bytes / size_of(copy.dtype))};
      copy.cached_launch = device.prepare(
          work::Take{{copy.dtype, DType::i64, any_length, copy.rows.count, false, ""}});
    }
    auto* indices = static_cast<std::int64_t*>(indices_.get()) + copy.rows.first;
    copy.cached_launch->run(std::array<void*, 3>{table, indices, copy.to});
  }

  std::unordered_map<std::uint64_t, std::shared_ptr<void>> held_;  // Buffers and pins, by id.
  std::unique_ptr<Communicator> communicator_;
  std::shared_ptr<void> indices_;  // On the device: the rows that this call picks from variables.
  std::int64_t indices_capacity_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_backend(Device& device, Mailbox& mailbox, const command::Open& open) {
  if (device.is_cpu()) return std::make_unique<Backend>(device, mailbox);
  return std::make_unique<GpuBackend>(device, mailbox, open);
}

}  // namespace tutti::detail
