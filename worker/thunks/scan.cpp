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
      : steps_(shapes.extents[scan.length]), reverse_(scan.reverse) {
    const Schedule& body = scan.body[0];
    const auto results = static_cast<int>(shapes.step.inputs.size());  // Where each kind begins.
    const int spares = results + scan.results;
    int scratch = spares + scan.carries;
    for (const Buffer& buffer : body.buffers) {
      const int index = buffer.index;
      const std::size_t bytes =
          byte_count(body.views[buffer.view].dtype, body.shape_of(buffer.view, shapes.extents));
      if (buffer.kind == BufferKind::workspace) {
        places_.push_back(Place::fixed(scratch++, 0));
      } else if (index < scan.carries && buffer.kind == BufferKind::loaded) {
        places_.push_back({index, {spares + index, results + index}, 0});
      } else if (index < scan.carries) {
        const std::array next{results + index, spares + index};
        places_.push_back({next[(steps_ + 1) % 2], next, 0});
      } else if (buffer.kind == BufferKind::loaded) {
        places_.push_back(Place::fixed(index, index < scan.carries + scan.sequences ? bytes : 0));
      } else {
        places_.push_back(Place::fixed(results + index, bytes));
      }
    }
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
      const std::int64_t left = steps_ - 1 - done;
      const auto position = static_cast<std::size_t>(reverse_ ? left : done);
      for (std::size_t i = 0; const Place& place : places_) {
        void* base = buffers[done == 0 ? place.first : place.later[left % 2]];
        addresses_[i++] = static_cast<std::byte*>(base) + position * place.stride;
      }
      run(body_, addresses_, backend);
    }
  }

 private:
  // Where a buffer of the body lies, among the scan's inputs and outputs. A carry goes back and
  // forth between its result and its spare, such that the last step writes the result.
  struct Place {
    static Place fixed(int buffer, std::size_t stride) {
      return {buffer, {buffer, buffer}, stride};
    }

    int first;                 // In the first step.
    std::array<int, 2> later;  // If an even number of steps follow, and if an odd one.
    std::size_t stride;        // The bytes from one position to the next.
  };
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

  std::int64_t steps_;
  bool reverse_;
  std::vector<Place> places_;  // By buffer of the body.
  std::vector<Call> body_;
  std::vector<Call> without_steps_;  // These hand the initial carries on as they are.
  std::vector<void*> addresses_, arguments_;
};

}  // namespace

Computation make_computation(const step::Scan& scan, const StepShapes& shapes) {
  return ScanLoop(scan, shapes);
}

}  // namespace tutti::detail
