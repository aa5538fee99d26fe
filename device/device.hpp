// The narrow interface behind which every back end sits. Ops arrive as data, so a new op adds no
// method. A device belongs to one rank, which uses it from one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "ir/work.hpp"

namespace tutti::detail {

// What changes from micro-batch to micro-batch and from call to call, without changing any shape.
struct MicroBatch {
  std::uint64_t random_key = 0;
  std::int64_t first_in_team = 0;  // The rows of the whole batch that come before this micro-batch.
  std::int64_t first_in_worker = 0;  // The same within this worker's share.
};

// Work that is ready to run.
class Launch {
 public:
  virtual ~Launch() = default;
  // Queued on the compute stream. `buffers` holds the inputs, then the outputs. The first run may
  // allocate and load code, so it must not be recorded; later ones do neither.
  virtual void run(std::span<void* const> buffers) = 0;
};

// Work on one stream runs in order. Lanes run side by side, unless Device::order ties them.
enum class Stream : std::uint8_t { compute, copy, collective };
enum class Direction : std::uint8_t { to_device, on_device, to_cpu };

// The defaults describe a device that computes in host memory, and at once.
class Device {
 public:
  virtual ~Device() = default;

  virtual std::string describe() const = 0;  // "cpu (AVX2)", "cuda:0 (NVIDIA H100)"
  // If so, it reads and writes the arena in place.
  virtual bool is_cpu() const { return true; }

  // Every use of the device lies between these two, on one thread. That may be a thread of the
  // user's program, so `leave` puts back whatever thread settings `enter` changed.
  virtual void enter() {}
  virtual void leave() noexcept {}

  // Uninitialised, and aligned to `alignment`. Throws Error when memory runs out.
  virtual std::shared_ptr<void> allocate(std::size_t bytes);
  // Queued. Host memory must stay as it is until the next `wait`.
  virtual void copy(void* to, const void* from, std::size_t bytes, Direction direction,
                    Stream stream);
  // Page-locks a range of the arena for faster copies, while the handle lives. Null if it cannot.
  virtual std::shared_ptr<void> pin(void* /*host*/, std::size_t /*bytes*/) { return nullptr; }

  virtual std::unique_ptr<Launch> prepare(const Work& work) = 0;  // Slow; once for each shape.
  // Queued on the compute stream: the launches after it see these values, recorded ones too.
  virtual void set_micro_batch(const MicroBatch& micro_batch) { micro_batch_ = micro_batch; }

  // What is queued on `later` from now on waits for what is on `earlier` so far.
  virtual void order(Stream /*later*/, Stream /*earlier*/) {}
  // Records what `body` queues, without running it, as one launch that takes no buffers. `body` may
  // run launches, copy on the device, order streams and queue collectives, and must end with every
  // stream that it used ordered before the compute stream. Null if the device cannot. `replaced`
  // may be an earlier recording of the same launches on other buffers, whose parts the device can
  // reuse.
  virtual std::unique_ptr<Launch> record(const std::function<void()>& /*body*/,
                                         std::unique_ptr<Launch> /*replaced*/) {
    return nullptr;
  }

  // Waits for all streams, calling `poll` now and then; if that throws, the wait ends. Throws Error
  // for a queued op that failed, such as on a bad index, and the device stays usable.
  virtual void wait(const std::function<void()>& /*poll*/) {}

 protected:
  const MicroBatch& micro_batch() const { return micro_batch_; }

 private:
  MicroBatch micro_batch_;
};

std::unique_ptr<Device> open_reference_device();
std::unique_ptr<Device> open_cpu_device();

}  // namespace tutti::detail
