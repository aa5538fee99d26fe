// A Backend is all that a rank does differently on a CPU and on a GPU: where its buffers are, how
// data reaches them, and how it waits. open_backend makes the choice, and the rest of worker/ is
// the same for both.
#pragma once

#include <memory>

#include "collectives/shared_memory.hpp"
#include "core/storage.hpp"
#include "device/device.hpp"
#include "shmem/mailbox.hpp"
#include "worker/command.hpp"

namespace tutti::detail {

// A request to copy some rows of an input or a variable into the workspace. A source that is not
// sliced counts as one row.
struct RowCopy {
  const command::Source& source;
  DType dtype;
  std::size_t row_bytes;
  Share rows;  // They are counted from the start of this rank's share.
  std::byte* to;
  // The backend may keep a launch here, for later copies of as many rows of the same source.
  std::shared_ptr<Launch>& cached_launch;
};

// This class is itself the backend of a device that computes at once and in CPU memory, as the
// defaults of Device are. GpuBackend overrides it.
class Backend {
 public:
  Backend(Device& device, Mailbox& mailbox) : device(device), mailbox(mailbox) {}
  virtual ~Backend() = default;

  virtual Communicator& communicator() { return *shared_memory_; }

  // The device's address of one of the master's buffers.
  virtual std::byte* address(const BufferHandle& handle) { return handle.bytes.data; }
  // Page-locks a part of the arena, until `forget` is given its id.
  virtual void pin(const BufferHandle& /*pages*/) {}
  virtual void forget(std::uint64_t /*id*/) {}
  // Returns a constant's address on the device. A GPU keeps its copy until `forget`.
  virtual std::byte* upload(const BufferHandle& constant) { return constant.bytes.data; }
  // Gives `array` CPU memory that mirrors the device's `buffer`. The caller copies between the two
  // with Device::copy, which costs nothing if they are the same memory.
  virtual void mirror(Array& array, void* buffer) { Access::data(array) = borrowed(buffer); }
  // Copies `buffer` to `array`, and waits for that. Unlike `synchronize` it never gives up, so the
  // copy cannot outlast the array.
  void read_now(const Array& array, const void* buffer) {
    device.copy(data_of(array), buffer, bytes_of(array), Direction::to_cpu, Stream::compute);
    device.wait([] {});
  }

  // Gets ready for the `copy_rows` of a call in which this rank has `rows` rows.
  virtual void begin_call(const command::Call& /*call*/, std::int64_t /*rows*/) {}
  // Queues the copy. It is asked only for a source that Source::needs_copy. A CPU reads
  // consecutive rows in place, so the only rows that it copies are picked by index.
  virtual void copy_rows(const RowCopy& copy, Stream /*stream*/) {
    pick_rows(copy.to, copy.source.handle.bytes.data + copy.source.offset,
              std::span(copy.source.indices + copy.rows.first, copy.rows.count), copy.row_bytes);
  }
  // Whether a source's rows can be copied on the copy stream while the device computes.
  virtual bool can_prefetch(const command::Source& /*source*/) const { return false; }
  // Whether it is worth asking Device::record to record runs of steps.
  virtual bool records_launches() const { return false; }

  // Waits for all queued work. It throws Aborted if the command fails elsewhere meanwhile.
  virtual void synchronize() {}
  // Ends a command that has been queued without error. `alone` says that no other rank takes part.
  virtual void finish_command(bool /*alone*/) {}
  // Ends a command that has failed. It leaves nothing queued on memory that the master may free.
  virtual void drain(bool /*alone*/) noexcept {}

  Device& device;
  Mailbox& mailbox;

 protected:
  std::unique_ptr<Communicator> shared_memory_ = open_shared_memory_communicator(mailbox);
};

// The device must be entered, here and when the backend is destroyed.
std::unique_ptr<Backend> open_backend(Device& device, Mailbox& mailbox, const command::Open& open);

}  // namespace tutti::detail
