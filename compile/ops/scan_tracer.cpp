#include "compile/ops/scan_tracer.hpp"

#include <algorithm>
#include <set>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

void require_allowed_in_body(const Node& node) {
  const char* what = node.as<op::UserKernel>() ? "a kernel"
                     : is_all_to_all(node)     ? "an all_to_all"
                     : node.default_update     ? "an update of running statistics"
                     : node.as<op::Grad>() || node.as<op::Reaches>() ? "grad"
                     : needs_lowering(node) ? "combine, global, per_piece or end_stage"
                                            : nullptr;
  if (what == nullptr) return;
  refuse("its step may not apply ", what, " to a carry or a sequence, as ", node.origin,
         " does; do that before or after the scan, or write the loop out in C++");
}

}  // namespace

ScanTracer::ScanTracer(Dim length, bool reverse)
    : length_(length), reverse_(reverse), first_serial_(node_of(full({}, 0)).serial) {}

Expr ScanTracer::Operands::add(const char* kind, const Expr& value, Dims dims) {
  values.push_back(value);
  return parameters.emplace_back(
      make(op::Parameter{cat(kind, ' ', parameters.size()), value.dtype(), std::move(dims),
                         type_of(value).rows.most_inner}));
}

Expr ScanTracer::carry(const Expr& initial) {
  return carries_.add("carry", initial, initial.dims());
}

Expr ScanTracer::step_of(const Expr& sequence) {
  return sequences_.add("step of sequence", sequence,
                        {sequence.dims().begin() + 1, sequence.dims().end()});
}

Expr ScanTracer::sequence_behind(const Expr& value) const {
  const auto& [values, parameters] = sequences_;
  const auto found =
      std::ranges::find_if(parameters, [&](const Expr& x) { return same_value(x, value); });
  return found == parameters.end() ? Expr() : values[found - parameters.begin()];
}

// The nodes behind `roots` that were made for this step, in order.
Exprs ScanTracer::traced_nodes(const Exprs& roots) const {
  std::map<std::uint64_t, Expr> found;
  for (Exprs pending = roots; !pending.empty();) {
    const Expr value = first_result(pending.back());
    pending.pop_back();
    const Node& node = node_of(value);
    if (node.serial < first_serial_ || !found.emplace(node.serial, value).second) continue;
    pending.insert(pending.end(), node.inputs.begin(),
                   node.as<op::Composite>() ? node.inputs.begin() + 1 : node.inputs.end());
  }
  return map_to_vector(found, [](const auto& entry) { return entry.second; });
}

// The value as the body has it. The fills and broadcasts that the step made stay inside, where they
// cost nothing. Older ones must be operands, since a gradient may be asked for them.
Expr ScanTracer::inside(const Expr& value) {
  const Node& node = node_of(value);
  if (const auto found = varying_.find(node.serial); found != varying_.end())
    return found->second[index_of(value)];
  const bool is_own = node.serial > first_serial_;
  if (is_own && node.as<op::Fill>()) return value;
  Expr& known = invariant_[{node.serial, index_of(value)}];
  if (!is_empty(known)) return known;
  const auto location = LocationScope::overriding(node.origin);
  if (is_own && node.as<op::Broadcast>() && !node_of(node.inputs[0]).as<op::Broadcast>())
    return known = make(node.op, {inside(node.inputs[0])});
  return known = outside_.add("value from outside", value, value.dims());
}

// Adds the node to the body, if it differs from step to step.
void ScanTracer::close(const Expr& traced) {
  const Node& node = node_of(traced);
  const auto varies = [&](const Expr& x) { return varying_.contains(node_of(x).serial); };
  if (const auto* uniform = node.as<op::Uniform>()) {
    const auto location = LocationScope::overriding(node.origin);
    op::Uniform all = *uniform;
    all.dims.insert(all.dims.begin(), length_);
    if (rows_in(length_) > 0) all.row_inner = without_rows(length_);
    varying_[node.serial] = {step_of(make(std::move(all)))};
    return;
  }
  if (node.as<op::Composite>() ? !varies(node.inputs[0])
                               : std::ranges::none_of(node.inputs, varies))
    return;
  if (node.as<op::Composite>()) return void(varying_[node.serial] = {inside(node.inputs[0])});
  require_allowed_in_body(node);
  const auto location = LocationScope::overriding(node.origin);
  Op op = node.op;
  Exprs inputs = node.inputs;
  // A matmul is faster if its second operand is not transposed, so that is done once, outside.
  if (auto* matmul = std::get_if<op::Matmul>(&op);
      matmul != nullptr && matmul->transpose_b && !varies(inputs[1]) && rank_of(inputs[1]) == 2) {
    const Node& source = node_of(inputs[1]);
    inputs[1] = source.as<op::Transpose>() ? source.inputs[0] : transpose(inputs[1]);
    matmul->transpose_b = false;
  }
  for (Expr& input : inputs) input = inside(input);
  const Exprs& results = varying_[node.serial] = make_all(std::move(op), std::move(inputs));
  if (needs_fusing(node) || is_alias(node)) return;
  costly_.insert(costly_.end(), results.begin(), results.end());
}

Exprs ScanTracer::finish(const Exprs& next, const Exprs& outputs) {
  for (const Operands* operands : {&carries_, &sequences_}) {
    for (const Expr& parameter : operands->parameters)
      varying_[node_of(parameter).serial] = {parameter};
  }
  Exprs roots = next;
  roots.insert(roots.end(), outputs.begin(), outputs.end());
  for (const Expr& traced : traced_nodes(roots)) close(traced);

  ScanBody body{{},
                map_to_vector(roots, [&](const Expr& root) { return inside(root); }),
                static_cast<int>(carries_.values.size()),
                static_cast<int>(sequences_.values.size())};
  std::set<Key> stacked;
  const auto is_new = [&](const Expr& x) {
    return stacked.emplace(node_of(x).serial, index_of(x)).second;
  };
  std::ranges::for_each(std::span(body.results).subspan(next.size()), is_new);
  std::ranges::copy_if(carries_.parameters, std::back_inserter(body.results), is_new);
  std::ranges::copy_if(costly_, std::back_inserter(body.results), is_new);
  Exprs operands;
  for (const Operands* kind : {&carries_, &sequences_, &outside_}) {
    operands.insert(operands.end(), kind->values.begin(), kind->values.end());
    body.parameters.insert(body.parameters.end(), kind->parameters.begin(), kind->parameters.end());
  }
  Exprs results = make_all(scan_of(std::move(body), length_, reverse_), std::move(operands));
  results.resize(roots.size());
  return results;
}

}  // namespace tutti::detail
