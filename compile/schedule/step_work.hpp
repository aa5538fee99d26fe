// What a step that computes must launch, once its extents are known. A rank prepares its thunks
// from this, and the shared plan splits it.
#pragma once

#include "compile/schedule/schedule.hpp"

namespace tutti::detail {

// The shapes of all the step's inputs and outputs.
Sizes sizes_of(const Schedule& schedule, const Step& step, const Extents& extents);
// Whether a step::Compute can be left out: its outputs are empty, and it has no indices to check.
// An empty array's other extents may be huge, and the device's loops would go over them.
bool has_no_work(const Step& step, const Sizes& sizes);

// Where a buffer of a scan's body lies, among the inputs and outputs of the scan's step. A carry
// goes back and forth between its result and its spare, such that the last step writes the result.
class ScanBuffers {
 public:
  ScanBuffers(const Step& step, const Extents& extents);

  std::int64_t steps() const { return steps_; }
  std::size_t size() const { return places_.size(); }
  // For a buffer of the body, once so many steps are done.
  WorkList::Part at(std::size_t buffer, std::int64_t done) const {
    const Place& place = places_[buffer];
    const std::int64_t left = steps_ - 1 - done;
    return {done == 0 ? place.first : place.later[left % 2],
            static_cast<std::size_t>(reverse_ ? left : done) * place.stride};
  }

 private:
  struct Place {
    int first;                 // In the first step.
    std::array<int, 2> later;  // If an even number of steps follow, and if an odd one.
    std::size_t stride;        // The bytes from one position to the next.
  };

  std::int64_t steps_;
  bool reverse_;
  std::vector<Place> places_;  // By buffer of the body.
};

work::Elementwise copy_work(DType dtype, std::int64_t count);  // (from) -> to
work::Elementwise reduce_work(DType dtype, std::int64_t count,
                              ReduceOp reduce_op);  // (a, b) -> out

// All the launches of a Compute, Scan or Store step, on the step's inputs and outputs. Returns
// nothing if a loop would make them more than `most`.
std::optional<WorkList> launches_of(const Schedule& schedule, const Step& step,
                                    const Extents& extents, std::size_t most);

}  // namespace tutti::detail
