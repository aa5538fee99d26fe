// A stream for each stream, the events between them, and waiting that can be given up.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "device/cuda/context.hpp"
#include "device/device.hpp"

namespace tutti::detail::cuda {

// Calls `poll` until `done()`. It spins at first, since most waits are short, and then naps.
void poll_until(const std::function<bool()>& done, const std::function<void()>& poll);

class Lanes {
 public:
  explicit Lanes(Context& context);

  CUstream operator[](Stream stream) const { return streams_[static_cast<int>(stream)].get(); }
  void order(Stream later, Stream earlier);

  // Neither blocks in the driver: a collective whose peer is dead would never return from there.
  void wait(Stream stream, const std::function<void()>& poll) const;
  void wait(const std::function<void()>& poll) const;

  struct Capture {
    std::shared_ptr<CUgraphExec_st> graph;  // Null if CUDA does not allow some of the work.
    CUresult refusal = CUDA_SUCCESS;
  };
  // What `body` queues on any stream, as a graph. If `reused` has the same kernels, it is given the
  // new arguments and returned, which is far quicker than making another.
  Capture capture(const std::function<void()>& body, std::shared_ptr<CUgraphExec_st> reused);
  bool capturing() const { return capturing_; }

 private:
  static constexpr std::array all{Stream::compute, Stream::copy, Stream::collective};

  Context& context_;
  std::array<std::shared_ptr<CUstream_st>, all.size()> streams_;
  std::shared_ptr<CUevent_st> event_;  // One will do: a wait takes what the event holds just then.
  bool capturing_ = false;
};

}  // namespace tutti::detail::cuda
