// Finds the op that first made a NaN or an infinity, for TUTTI_CHECK_NAN and for the prompt.
//
// It examines every float result. A result that is not finite gets an "origin": the finding for the
// step that made the flaw, which it inherits from an operand if the step only passed the flaw on.
// Many flaws do no harm: in `where(x > 0, log(x), 0)` the NaNs of `log` are dropped. So what counts
// is whether a flaw escapes, by reaching an output, an update or another rank.
#pragma once

#include <functional>
#include <map>

#include "compile/schedule/schedule.hpp"
#include "core/summary.hpp"
#include "worker/observation.hpp"

namespace tutti::detail {

// The view of a running step that the Executor hands to an Observer, and so to the NanChecker.
struct StepView {
  const Step& step() const { return schedule.steps[at]; }

  const Schedule& schedule;
  int at;  // The index of the step.
  std::int64_t micro_batch;
  std::int64_t first_row;  // The micro-batch's position in the whole batch.
  // Returns the value of one of the step's inputs or outputs, which is valid until the next step.
  std::function<Array(int view)> read;
};

class NanChecker {
 public:
  // If `throws`, the checker throws an Error as soon as a flaw escapes.
  explicit NanChecker(bool throws) : throws_(throws) {}

  void before(const StepView& current);
  void after(const StepView& current);

  // Returns one finding at most: the first that escapes, or else the first of all.
  std::vector<Log::Finding> findings() const;

 private:
  static constexpr int no_origin = -1;
  struct Value {
    Summary summary;
    DType dtype{};
    Shape shape;
    // An index into `findings_`. A finite value has none, and nor has an infinity that was asked
    // for, or a flaw from another rank.
    int origin = no_origin;
  };

  static Value examine(const StepView& current, int view);
  const Value* find(const StepView& current, int view) const;
  void examine_operand(const StepView& current, int view);
  int origin_of(const StepView& current, int view, const Value& result);
  int add_finding(const StepView& current, int view, const Value& value, const std::string& verb);
  void note_escape(const Value* value);

  bool throws_;
  std::map<std::pair<int, int>, Value> values_;  // The float values, by buffer and copy.
  std::vector<Value> operands_;                  // The current step's, as they were before it ran.
  std::vector<Log::Finding> findings_;
};

}  // namespace tutti::detail
