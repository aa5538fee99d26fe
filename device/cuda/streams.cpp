#include "device/cuda/streams.hpp"

#include <chrono>
#include <exception>
#include <thread>

namespace tutti::detail::cuda {

void poll_until(const std::function<bool()>& done, const std::function<void()>& poll) {
  using namespace std::chrono;
  for (const auto start = steady_clock::now(); !done();) {
    if (poll) poll();
    // A sleep overshoots by some 60 microseconds, which after 5 ms is about 1% of the wait.
    const auto waited = steady_clock::now() - start;
    if (waited < 5ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<nanoseconds>(waited / 500, 1ms));
    }
  }
}

StreamSet::StreamSet(Context& context) : context_(context) {
  int normal = 0;
  int urgent = 0;
  check(driver().cuCtxGetStreamPriorityRange(&normal, &urgent), "make a stream");
  for (const Stream stream : all) {
    // Other GPUs wait for a collective, so its kernels go ahead of those that it overlaps.
    const int priority = stream >= Stream::collective ? urgent : normal;
    CUstream handle = nullptr;
    check(driver().cuStreamCreateWithPriority(&handle, CU_STREAM_NON_BLOCKING, priority),
          "make a stream");
    streams_[static_cast<int>(stream)] = context.own(handle, driver().cuStreamDestroy);
  }
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
  event_ = context.own(event, driver().cuEventDestroy);
}

void StreamSet::order(Stream later, Stream earlier) {
  if (later == earlier) return;
  check(driver().cuEventRecord(event_.get(), (*this)[earlier]), "order two streams");
  check(driver().cuStreamWaitEvent((*this)[later], event_.get(), 0), "order two streams");
}

void StreamSet::wait(Stream stream, const std::function<void()>& poll) const {
  const auto idle = [stream = (*this)[stream]] {
    const CUresult state = driver().cuStreamQuery(stream);
    if (state == CUDA_ERROR_NOT_READY) return false;
    check(state, "finish the GPU's work");
    return true;
  };
  poll_until(idle, poll);
}

void StreamSet::wait(const std::function<void()>& poll) const {
  for (const Stream stream : all) wait(stream, poll);
}

StreamSet::Capture StreamSet::capture(const std::function<void()>& body,
                                      std::shared_ptr<CUgraphExec_st> reused) {
  const Driver& api = driver();
  // The capture is thread-local, so that the program's other threads may go on using CUDA.
  check(api.cuStreamBeginCapture((*this)[Stream::compute], CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
        "start recording");
  capturing_ = true;
  std::exception_ptr failure;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  // A captured stream may wait only for captured ones, so all streams join in, used or not.
  attempt([&] {
    for (const Stream stream : all) order(stream, Stream::compute);
    body();
  });
  attempt([&] {
    for (const Stream stream : all) order(Stream::compute, stream);
  });
  capturing_ = false;

  CUgraph graph = nullptr;
  const CUresult ended = api.cuStreamEndCapture((*this)[Stream::compute], &graph);
  if (ended != CUDA_SUCCESS) return {nullptr, ended};
  const std::unique_ptr<CUgraph_st, decltype(api.cuGraphDestroy)> owner(graph, api.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  CUgraphExecUpdateResultInfo details{};
  if (reused && api.cuGraphExecUpdate(reused.get(), graph, &details) == CUDA_SUCCESS)
    return {std::move(reused)};
  CUgraphExec ready = nullptr;
  const CUresult made = api.cuGraphInstantiate(&ready, graph, 0);
  if (made != CUDA_SUCCESS) return {nullptr, made};
  return {context_.own(ready, api.cuGraphExecDestroy)};
}

}  // namespace tutti::detail::cuda
