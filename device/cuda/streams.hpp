// A device's four CUDA streams: ordering them, capturing them as a graph, and waiting for them in
// a way that can be given up.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "device/cuda/context.hpp"
#include "device/device.hpp"

namespace tutti::detail::cuda {

// Calls `poll`, which may be empty, until `done()`. It spins at first, since most waits are short,
// and then sleeps between calls.
void poll_until(const std::function<bool()>& done, const std::function<void()>& poll);

class StreamSet {
 public:
  explicit StreamSet(Context& context);

  CUstream operator[](Stream stream) const { return streams_[static_cast<int>(stream)].get(); }
  void order(Stream later, Stream earlier);

  // These poll and do not block in the driver, which a collective with a dead peer would never
  // leave.
  void wait(Stream stream, const std::function<void()>& poll) const;
  void wait(const std::function<void()>& poll) const;

  struct Capture {
    std::shared_ptr<CUgraphExec_st> graph;  // Null if CUDA does not allow some of the work.
    CUresult refusal = CUDA_SUCCESS;
  };
  // Captures what `body` queues on any stream as a graph. If `reused` has the same kernels, it is
  // given the new arguments and returned, which is far quicker than making another.
  Capture capture(const std::function<void()>& body, std::shared_ptr<CUgraphExec_st> reused);
  bool capturing() const { return capturing_; }

 private:
  static constexpr std::array all{Stream::compute, Stream::copy, Stream::collective,
                                  Stream::background};

  Context& context_;
  std::array<std::shared_ptr<CUstream_st>, all.size()> streams_;
  // One event is enough, because a stream waits for what the event holds at the time of the call.
  std::shared_ptr<CUevent_st> event_;
  bool capturing_ = false;
};

}  // namespace tutti::detail::cuda
