#include "worker/nan_hunt.hpp"

#include <algorithm>
#include <climits>

#include "core/message.hpp"

namespace tutti::detail {
namespace {

const Buffer& buffer_behind(const StepView& view, int slot) {
  return view.schedule.buffers[view.schedule.views[slot].buffer];
}

std::pair<int, int> key_for(const StepView& view, int slot) {
  return {view.schedule.views[slot].buffer, view.micro_batch % buffer_behind(view, slot).copies};
}

bool computes(const Step& step) { return step.is<step::Compute>() || step.is<step::UserKernel>(); }

bool totals(const Step& step) {
  return step.is<step::Accumulate>() || step.is<step::StartCollectives>();
}

// Whether its output is one of its operands too.
bool accumulates(const Step& step) {
  const auto* product = step.computes<op::Matmul>();
  return totals(step) || (product != nullptr && product->adds);
}

// Whether it holds a sum or a product, which can overflow.
bool can_overflow(const Step& step, int slot) {
  const auto at = std::ranges::find(step.outputs, slot) - step.outputs.begin();
  const Reduce reduce =
      (step.is<step::Accumulate>() ? step.as<step::Accumulate>()->collective
                                   : step.as<step::StartCollectives>()->items[at].collective)
          .reduce;
  return reduce == Reduce::sum || reduce == Reduce::prod;
}

std::string describe_range(const Summary& summary) {
  if (summary.lowest > summary.highest) return summary.finite() ? "empty" : summary.flaws();
  return cat(summary.lowest, summary.lowest < summary.highest ? cat(" to ", summary.highest) : "",
             summary.finite() ? "" : ", and " + summary.flaws());
}

}  // namespace

NanHunt::Held NanHunt::examine(const StepView& view, int slot) {
  const Array value = view.read(slot);
  return {summarize(value), value.dtype(), value.shape()};
}

const NanHunt::Held* NanHunt::find(const StepView& view, int slot) const {
  const auto found = held_.find(key_for(view, slot));
  return found != held_.end() ? &found->second : nullptr;
}

void NanHunt::before(const StepView& view) {
  const Step& step = view.step();
  operands_.clear();
  if (step.is<step::StartCollectives>()) {
    for (const int slot : step.outputs) escape(find(view, slot));
  }
  for (const int slot : step.inputs) {
    if (!is_float(view.schedule.views[slot].dtype)) continue;
    if (computes(step)) {
      meet_operand(view, slot);
    } else if (!step.is<step::Accumulate>()) {
      escape(find(view, slot));
    }
    if (const Held* held = find(view, slot)) operands_.push_back(*held);
  }
}

// What no op of this rank has made is examined when it is first read.
void NanHunt::meet_operand(const StepView& view, int slot) {
  if (find(view, slot) != nullptr) return;
  Held held = examine(view, slot);
  const BufferKind home = buffer_behind(view, slot).kind;
  if (held.summary.nans > 0 && home != BufferKind::workspace && home != BufferKind::update) {
    held.culprit = accuse(view, slot, held,
                          home == BufferKind::constant   ? "reads a constant that holds"
                          : home == BufferKind::variable ? "reads a variable that holds"
                                                         : "reads data that holds");
  }
  held_[key_for(view, slot)] = std::move(held);
}

void NanHunt::after(const StepView& view) {
  const Step& step = view.step();
  for (const int slot : step.is<step::WaitCollectives>() ? std::vector<int>() : step.outputs) {
    const Buffer& buffer = buffer_behind(view, slot);
    const bool is_scratch = buffer.kind == BufferKind::workspace && buffer.last_step == view.at;
    if (!is_float(view.schedule.views[slot].dtype) || is_scratch ||
        !(computes(step) || totals(step))) {
      held_.erase(key_for(view, slot));
      continue;
    }
    if (const Held* so_far = find(view, slot); accumulates(step) && so_far != nullptr)
      operands_.push_back(*so_far);
    Held result = examine(view, slot);
    result.culprit = culprit_for(view, slot, result);
    if (buffer.kind == BufferKind::update) escape(&result);
    held_[key_for(view, slot)] = std::move(result);
    if (step.is<step::StartCollectives>()) operands_.clear();
  }
}

int NanHunt::culprit_for(const StepView& view, int slot, const Held& result) {
  if (result.summary.finite()) return nobody;
  const auto has_nans = [](const Held& held) { return held.summary.nans > 0; };
  const bool passes_nans_on = has_nans(result) && std::ranges::any_of(operands_, has_nans);
  int first = INT_MAX;
  bool all_finite = true;
  for (const Held& operand : operands_) {
    all_finite = all_finite && operand.summary.finite();
    if (operand.culprit != nobody && (!passes_nans_on || has_nans(operand)))
      first = std::min(first, operand.culprit);
  }
  if (first != INT_MAX) return first;
  const Step& step = view.step();
  // An op without operands gives the infinity that was asked for.
  const bool overflows =
      totals(step) ? can_overflow(step, slot) : !step.inputs.empty() || step.is<step::UserKernel>();
  if (has_nans(result) ? passes_nans_on || totals(step) : !all_finite || !overflows) return nobody;
  const int culprit = accuse(view, slot, result, "made");
  Log::Finding& finding = findings_[culprit];
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    finding.text += cat(i == 0 ? ", from " : " and ", operands_[i].dtype, operands_[i].shape, " (",
                        describe_range(operands_[i].summary), ')');
  }
  if (step.is<step::StartCollectives>()) finding.step = INT_MAX;  // Another rank may be the cause.
  return culprit;
}

int NanHunt::accuse(const StepView& view, int slot, const Held& value, const std::string& verb) {
  const Step& step = view.step();
  const std::string name = name_of(step);
  Shape position = position_of(value.summary.first_flaw, value.shape);
  const bool by_rows =
      !position.empty() && !step.expert && view.schedule.views[slot].dims[0] == rows;
  if (by_rows) position[0] += view.rows.first;
  findings_.push_back(
      {view.at, false,
       cat(step.label, step.label.ends_with(name) ? "" : " (its " + name + ')', ' ', verb, ' ',
           value.summary.flaws(), position.empty() ? "" : cat(", first at ", position),
           by_rows ? " of the batch" : "")});
  return static_cast<int>(findings_.size()) - 1;
}

void NanHunt::escape(const Held* value) {
  if (value == nullptr || value->culprit == nobody) return;
  findings_[value->culprit].escapes = true;
  if (refuses_) fail(findings_[value->culprit].text, mark);
}

std::vector<Log::Finding> NanHunt::findings() const {
  if (findings_.empty()) return {};
  return {*std::ranges::min_element(findings_, {}, [](const Log::Finding& finding) {
    return std::pair(!finding.escapes, finding.step);
  })};
}

}  // namespace tutti::detail
