// The interface that every back end implements: reference, cpu and cuda. A worker hands its Device
// each step as data (ir/work.hpp), gets back a Launch, and runs that on every call. So a new op
// adds no method here. A device belongs to one rank, which uses it from one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "core/message.hpp"
#include "ir/work.hpp"

namespace tutti::detail {

// The values that change between micro-batches and between calls, though no shape changes.
struct MicroBatch {
  std::uint64_t random_key = 0;
  // How many rows come before this micro-batch: in the whole batch, and in this worker's share.
  std::int64_t first_in_team = 0;
  std::int64_t first_in_worker = 0;
};

// One Work, prepared for one device and one set of shapes.
class Launch {
 public:
  virtual ~Launch() = default;
  // Queues the work on the compute stream. `buffers` holds the inputs, then the outputs. The first
  // run may allocate and load code, so it must not be recorded. Later runs do neither.
  virtual void run(std::span<void* const> buffers) = 0;
};

// Wraps a function of the buffers as a Launch.
template <class Body>
std::unique_ptr<Launch> launch_of(Body body) {
  struct Call final : Launch {
    explicit Call(Body&& moved) : body(std::move(moved)) {}
    void run(std::span<void* const> buffers) override { body(buffers); }
    Body body;
  };
  return std::make_unique<Call>(std::move(body));
}

// Consecutive rows that are to be copied, by their numbers in the two buffers.
struct RowRun {
  std::int64_t from, to, count;
};

// Work on one stream runs in order. Different streams run side by side, unless Device::order makes
// one wait for another. Collectives in the background, such as those of gradients, have a stream of
// their own, so that one which the compute stream waits for does not queue behind them.
enum class Stream : std::uint8_t { compute, copy, collective, background };
enum class Direction : std::uint8_t { to_device, on_device, to_cpu };

// The default implementations suit a device that computes in CPU memory, and finishes all work
// before the call that queues it returns.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string describe() const = 0;  // "cpu (AVX2)", "cuda:0 (NVIDIA H100)"
  // A CPU device reads and writes the arena in place.
  virtual bool is_cpu() const { return true; }

  // Every use of the device lies between these two, on one thread. That may be a thread of the
  // user's program, so `leave` puts back whatever thread settings `enter` changed.
  virtual void enter() {}
  virtual void leave() noexcept {}

  // Returns uninitialised memory that is aligned to `alignment`. Throws Error if there is too
  // little.
  virtual std::shared_ptr<void> allocate(std::size_t bytes);
  // Queues a copy. The CPU memory that it involves must be left alone until the next `wait`.
  virtual void copy(void* to, const void* from, std::size_t bytes, Direction direction,
                    Stream stream);
  // Queues copies within the device, on the compute stream. No two runs may write the same row. The
  // default makes one `copy` for each run, which is right for any device.
  virtual void copy_rows(std::byte* to, const std::byte* from, std::span<const RowRun> runs,
                         std::size_t row_bytes);
  // Page-locks a range of the arena for faster copies, for as long as the returned handle lives.
  // Returns null if the device cannot.
  virtual std::shared_ptr<void> pin(void* /*memory*/, std::size_t /*bytes*/) { return nullptr; }

  // Slow, so done once for each shape.
  virtual std::unique_ptr<Launch> prepare(const Work& work) = 0;
  // Only for GPUs: one launch for plain programs that do not need each other. It takes the buffers
  // of the first, then those of the second, and so on.
  virtual std::unique_ptr<Launch> prepare_together(std::span<const work::Elementwise> /*works*/) {
    broken_invariant();
  }
  // Sets the values for the launches that are queued from now on, recorded ones included.
  virtual void set_micro_batch(const MicroBatch& micro_batch) { micro_batch_ = micro_batch; }

  // Makes what is queued on `later` from now on wait for all that is queued on `earlier` so far.
  virtual void order(Stream /*later*/, Stream /*earlier*/) {}
  // Records what `body` queues, without running it, as one launch that takes no buffers: a CUDA
  // graph. Returns null if the device cannot. `body` may run launches, copy on the device, order
  // streams and queue collectives. It must end with every stream that it used ordered before the
  // compute stream. `replaced` may be an earlier recording of the same launches on other buffers,
  // which the device can update instead of making a new one.
  virtual std::unique_ptr<Launch> record(const std::function<void()>& /*body*/,
                                         std::unique_ptr<Launch> /*replaced*/) {
    return nullptr;
  }

  // Waits for all streams, and calls `poll` now and then. If `poll` throws, the wait ends. Throws
  // Error if a queued op has failed: an IndexError, for a bad index. The device stays usable.
  virtual void wait(const std::function<void()>& /*poll*/) {}

 protected:
  const MicroBatch& micro_batch() const { return micro_batch_; }

 private:
  MicroBatch micro_batch_;
};

// Calls Device::enter, and Device::leave at the end of the scope.
class DeviceGuard {
 public:
  explicit DeviceGuard(Device& device) : device_(device) { device.enter(); }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() { device_.leave(); }

 private:
  Device& device_;
};

std::unique_ptr<Device> open_reference_device();
std::unique_ptr<Device> open_cpu_device();

}  // namespace tutti::detail
