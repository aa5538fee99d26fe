// Runs a scan: the steps of its body, once for each position along the sequences. Nothing is copied
// in or out. The body's buffers are just given other addresses each time.
#include "core/interruption.hpp"
#include "worker/thunks/thunk.hpp"

namespace tutti::detail {
namespace {

Computation copying(std::size_t bytes) {
  return [bytes](std::span<void* const> buffers, Backend& backend) {
    if (bytes > 0)
      backend.device.copy(buffers[1], buffers[0], bytes, Direction::on_device, Stream::compute);
  };
}

class ScanLoop {
 public:
  ScanLoop(const step::Scan& scan, const StepShapes& shapes)
      : places_(shapes.step, shapes.extents), steps_(places_.steps()) {
    const Schedule& body = scan.body[0];
    const auto results = static_cast<int>(shapes.step.inputs.size());
    for (int i = 0; i < scan.carries && steps_ == 0; ++i)
      without_steps_.push_back({copying(shapes.bytes(shapes.step.inputs[i])), {i, results + i}});
    for (const Step& step : body.steps) {
      if (steps_ > 0 && !step.is<step::Load>()) add({body, step, shapes.extents, shapes.device});
    }
    addresses_.resize(places_.size());
  }

  void operator()(std::span<void* const> buffers, Backend& backend) {
    run(without_steps_, buffers, backend);
    for (std::int64_t done = 0; done < steps_; ++done) {
      interruption_point();
      for (std::size_t i = 0; i < addresses_.size(); ++i) {
        const auto [buffer, offset] = places_.at(i, done);
        addresses_[i] = static_cast<std::byte*>(buffers[buffer]) + offset;
      }
      run(body_, addresses_, backend);
    }
  }

 private:
  struct Call {
    Computation computation;
    std::vector<int> buffers;
  };

  void add(const StepShapes& shapes) {
    const Step& step = shapes.step;
    Call& call = body_.emplace_back();
    if (const auto* compute = step.as<step::Compute>()) {
      call.computation = make_computation(*compute, shapes);
    } else if (const auto* scan = step.as<step::Scan>()) {
      call.computation = make_computation(*scan, shapes);
    } else {
      ensure(step.is<step::Store>());
      call.computation = copying(shapes.bytes(step.inputs[0]));
    }
    for (const auto* views : {&step.inputs, &step.outputs}) {
      for (const int view : *views) call.buffers.push_back(shapes.schedule.views[view].buffer);
    }
  }

  void run(const std::vector<Call>& calls, std::span<void* const> addresses, Backend& backend) {
    for (const Call& call : calls) {
      arguments_.clear();
      for (const int buffer : call.buffers) arguments_.push_back(addresses[buffer]);
      call.computation(arguments_, backend);
    }
  }

  ScanBuffers places_;
  std::int64_t steps_;
  std::vector<Call> body_;
  std::vector<Call> without_steps_;  // These hand the initial carries on as they are.
  std::vector<void*> addresses_, arguments_;
};

}  // namespace

Computation make_computation(const step::Scan& scan, const StepShapes& shapes) {
  return ScanLoop(scan, shapes);
}

}  // namespace tutti::detail
