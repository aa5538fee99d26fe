#include "worker/trace/nan_checker.hpp"

#include <algorithm>
#include <climits>

#include "compile/schedule/print.hpp"
#include "core/message.hpp"

namespace tutti::detail {
namespace {

// Each copy of a buffer holds a different micro-batch, so each is followed on its own.
std::pair<int, int> key_for(const StepView& current, int view) {
  return {current.schedule.views[view].buffer,
          current.micro_batch % current.schedule.buffer_of(view).copies};
}

bool computes(const Step& step) { return step.is<step::Compute, step::Scan, step::UserKernel>(); }

bool is_reduction(const Step& step) { return step.is<step::Accumulate, step::StartCollectives>(); }

// Whether a step also reads the old value of its output.
bool accumulates(const Step& step) {
  const auto* matmul = step.computes<op::Matmul>();
  return is_reduction(step) || (matmul != nullptr && matmul->accumulate);
}

// Whether an output of a step that reduces is a sum or a product, which can overflow.
bool can_overflow(const Step& step, int view) {
  const auto* start = step.as<step::StartCollectives>();
  const auto at = std::ranges::find(step.outputs, view) - step.outputs.begin();
  const Reduce reduce = start != nullptr ? start->items[at].collective.reduce
                                         : step.as<step::Accumulate>()->collective.reduce;
  return reduce == Reduce::sum || reduce == Reduce::prod;
}

std::string describe_range(const Summary& summary) {
  if (summary.lowest > summary.highest)
    return summary.finite() ? "empty" : summary.describe_non_finite();
  return cat(summary.lowest, summary.lowest < summary.highest ? cat(" to ", summary.highest) : "",
             summary.finite() ? "" : ", and " + summary.describe_non_finite());
}

}  // namespace

NanChecker::Value NanChecker::examine(const StepView& current, int view) {
  const Array value = current.read(view);
  return {summarize(value), value.dtype(), value.shape()};
}

const NanChecker::Value* NanChecker::find(const StepView& current, int view) const {
  const auto found = values_.find(key_for(current, view));
  return found != values_.end() ? &found->second : nullptr;
}

void NanChecker::before(const StepView& current) {
  const Step& step = current.step();
  operands_.clear();
  if (step.is<step::StartCollectives>()) {
    for (const int view : step.outputs) note_escape(find(current, view));
  }
  for (const int view : step.inputs) {
    if (!is_float(current.schedule.views[view].dtype)) continue;
    if (computes(step)) {
      examine_operand(current, view);
    } else if (!step.is<step::Accumulate>()) {
      note_escape(find(current, view));
    }
    if (const Value* value = find(current, view)) operands_.push_back(*value);
  }
}

// A value that no op of this rank has computed is examined when it is first read. Its NaNs are
// reported if it is an input, a variable or a constant. Its infinities are taken to be intended.
void NanChecker::examine_operand(const StepView& current, int view) {
  if (find(current, view) != nullptr) return;
  Value value = examine(current, view);
  const BufferKind kind = current.schedule.buffer_of(view).kind;
  if (value.summary.nans > 0 && kind != BufferKind::workspace && kind != BufferKind::update) {
    value.origin = add_finding(current, view, value,
                               kind == BufferKind::constant   ? "reads a constant that holds"
                               : kind == BufferKind::variable ? "reads a variable that holds"
                                                              : "reads data that holds");
  }
  values_[key_for(current, view)] = std::move(value);
}

void NanChecker::after(const StepView& current) {
  const Step& step = current.step();
  for (const int view : step.is<step::WaitCollectives>() ? std::vector<int>() : step.outputs) {
    const Buffer& buffer = current.schedule.buffer_of(view);
    // A scratch output is never read, and may be left uninitialised.
    const bool is_scratch = buffer.kind == BufferKind::workspace && buffer.last_step == current.at;
    if (!is_float(current.schedule.views[view].dtype) || is_scratch ||
        !(computes(step) || is_reduction(step))) {
      values_.erase(key_for(current, view));
      continue;
    }
    if (const Value* so_far = find(current, view); accumulates(step) && so_far != nullptr)
      operands_.push_back(*so_far);
    Value result = examine(current, view);
    result.origin = origin_of(current, view, result);
    if (buffer.kind == BufferKind::update) note_escape(&result);
    values_[key_for(current, view)] = std::move(result);
    if (step.is<step::StartCollectives>()) operands_.clear();
  }
}

// Returns the finding that explains a result that is not finite. That is the earliest finding among
// the operands that could have caused it. If they have none, this step may be the origin itself.
int NanChecker::origin_of(const StepView& current, int view, const Value& result) {
  if (result.summary.finite()) return no_origin;
  const auto has_nans = [](const Value& value) { return value.summary.nans > 0; };
  const bool passes_nans_on = has_nans(result) && std::ranges::any_of(operands_, has_nans);
  int first = INT_MAX;
  bool all_finite = true;
  for (const Value& operand : operands_) {
    all_finite = all_finite && operand.summary.finite();
    if (operand.origin != no_origin && (!passes_nans_on || has_nans(operand)))
      first = std::min(first, operand.origin);
  }
  if (first != INT_MAX) return first;
  const Step& step = current.step();
  // An infinity is new only if it overflowed from finite operands. An op without operands gives the
  // infinity that was asked for. A NaN that comes out of a reduction is from another rank.
  const bool overflows = is_reduction(step) ? can_overflow(step, view)
                                            : !step.inputs.empty() || step.is<step::UserKernel>();
  if (has_nans(result) ? passes_nans_on || is_reduction(step) : !all_finite || !overflows)
    return no_origin;
  const int origin = add_finding(current, view, result, "made");
  Log::Finding& finding = findings_[origin];
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    finding.text += cat(i == 0 ? ", from " : " and ", operands_[i].dtype, operands_[i].shape, " (",
                        describe_range(operands_[i].summary), ')');
  }
  // A collective's finding sorts last, since a step of another rank may be the real cause.
  if (step.is<step::StartCollectives>()) finding.step = INT_MAX;
  return origin;
}

int NanChecker::add_finding(const StepView& current, int view, const Value& value,
                            const std::string& verb) {
  const Step& step = current.step();
  const std::string name = step_name(step);
  Shape position = position_of(value.summary.first_non_finite, value.shape);
  const bool by_rows =
      !position.empty() && !step.expert && current.schedule.views[view].dims[0] == rows;
  if (by_rows) position[0] += current.first_row;
  findings_.push_back(
      {current.at, false,
       cat(step.label, step.label.ends_with(name) ? "" : " (its " + name + ')', ' ', verb, ' ',
           value.summary.describe_non_finite(),
           position.empty() ? "" : cat(", first at ", position), by_rows ? " of the batch" : "")});
  return static_cast<int>(findings_.size()) - 1;
}

void NanChecker::note_escape(const Value* value) {
  if (value == nullptr || value->origin == no_origin) return;
  findings_[value->origin].escapes = true;
  if (throws_) fail(findings_[value->origin].text, " (TUTTI_CHECK_NAN)");
}

std::vector<Log::Finding> NanChecker::findings() const {
  if (findings_.empty()) return {};
  return {*std::ranges::min_element(findings_, {}, [](const Log::Finding& finding) {
    return std::pair(!finding.escapes, finding.step);
  })};
}

}  // namespace tutti::detail
