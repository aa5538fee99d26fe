// The public `scan`, and the types of its results. scan_tracer.hpp says how its body is made, and
// scan_gradient.cpp how it is differentiated.
#include <algorithm>
#include <set>

#include "compile/ops/build.hpp"
#include "compile/ops/scan_tracer.hpp"

namespace tutti::detail {
namespace {

// Whether the rows of `value` lie as those of `parameter` do.
bool has_layout_of(const Expr& value, const Expr& parameter) {
  const RowLayout& layout = type_of(value).rows;
  const Dim inner = type_of(parameter).rows.most_inner;
  return !has_rows(parameter) ||
         (layout && divide(inner, layout.least_inner) && divide(layout.most_inner, inner));
}

bool keeps_rows(const Node& node) {
  const auto* cumsum = node.as<op::Cumsum>();
  return node.row_use == RowUse::keeps &&
         (cumsum == nullptr || rows_in(node.results[0].dims[cumsum->axis]) == 0);
}

Expr conformed(const Expr& next, const Expr& initial, std::size_t index) {
  if (next.dtype() != initial.dtype() ||
      !std::ranges::equal(next.dims(), initial.dims(), std::not_fn(never_equal))) {
    refuse("carry ", index, " starts as ", describe(initial), ", but the step returns ",
           describe(next), " for it; a carry keeps its dtype and its shape");
  }
  return broadcast(next, initial.dims());
}

// A result without rows, such as a counter, is the same for all micro-batches. But a scan that has
// rows runs for each of them. So such results come from a second scan, of just their part.
void separate_common_results(Exprs& results) {
  const Expr whole = results[0];
  const Node& node = node_of(whole);
  if (node.row_use != RowUse::keeps || node.level == Level::team) return;
  std::vector<bool> wanted = map_to_vector(results, std::not_fn(has_rows));
  if (std::ranges::count(wanted, true) == 0) return;
  wanted.resize(node.results.size());
  // A gradient reads the saved values without rows from this scan too.
  for (std::size_t i = results.size(); i < wanted.size(); ++i) wanted[i] = !node.results[i].rows;
  const Exprs common = PrunedScan(*node.as<op::Scan>(), wanted).apply(node.inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (wanted[i]) results[i] = common[i];
  }
}

}  // namespace

void op::Parameter::infer(Inference& node) const {
  node.result(dtype, dims);
  node.set_row_layout(row_inner, row_inner);
}

void op::Scan::infer(Inference& node) const {
  bool keeps = rows_in(length) == 0;
  node.evaluates(length);
  if (!node.at_least(length, 0)) refuse("the length may not be negative, as ", length, " is");
  for (int i = 0; i < std::ssize(node.inputs()); ++i) {
    const Expr& operand = node.in(i);
    keeps = keeps && has_layout_of(operand, body->parameters[i]) &&
            (i >= body->carries || has_layout_of(body->results[i], body->parameters[i]));
    const bool is_sequence = i >= body->carries && i < body->carries + body->sequences;
    if (is_sequence && !node.unify(operand.dims()[0], length))
      refuse("the first axis of the sequence ", describe(operand), " must have the ", length,
             " steps");
  }
  const Graph graph = body->graph();
  std::set<Symbol> factors;
  for (NodeId id = 0; id < graph.size(); ++id) {
    keeps = keeps && keeps_rows(graph[id]);
    for (const Dim dim : dims_in(graph[id])) {
      for (const Symbol factor : factors_in(dim)) factors.insert(factor);
    }
  }
  for (const Symbol factor : factors) node.evaluates(dim_of(factor));

  for (int i = 0; i < std::ssize(body->results); ++i) {
    const ValueType& type = type_of(i < body->carries ? body->parameters[i] : body->results[i]);
    Dims dims = type.dims;
    if (i >= body->carries) dims.insert(dims.begin(), length);
    node.result_with_layout(type.dtype, std::move(dims), type.rows);
  }
  node.set_row_use(keeps ? RowUse::keeps : RowUse::mixes);
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

ScanStep scan(const ScanFunction& step, const std::vector<Expr>& initial,
              const std::vector<Expr>& sequences, const ScanOptions& options,
              std::source_location where) {
  const bool is_part_of_op = LocationScope::origin().location.number != 0;
  const LocationScope location("scan", where);
  if (!step) refuse("the step is an empty function");
  for (const Expr& sequence : sequences) {
    if (rank_of(sequence) == 0)
      refuse("a sequence needs a first axis for its steps, which ", describe(sequence), " lacks");
  }
  if (!options.length && sequences.empty()) refuse("it needs a sequence, or else a `length`");
  ScanTracer tracer(options.length ? *options.length : sequences[0].dims()[0], options.reverse);
  const Exprs carries = map_to_vector(initial, [&](const Expr& x) { return tracer.carry(x); });
  const Exprs elements = map_to_vector(sequences, [&](const Expr& x) { return tracer.step_of(x); });

  auto [next, outputs] = [&] {
    if (is_part_of_op) return step(carries, elements);
    const auto outside = LocationScope::suspended();  // The user's ops cite their own lines.
    return step(carries, elements);
  }();
  if (next.size() != initial.size()) {
    refuse("the step returns ", next.size(), " carries, but `initial` has ", initial.size(),
           "; return one for each");
  }
  if (next.empty() && outputs.empty()) return {};
  for (std::size_t i = 0; i < next.size(); ++i) next[i] = conformed(next[i], initial[i], i);
  Exprs results = tracer.finish(next, outputs);
  separate_common_results(results);
  const auto stacked = results.begin() + std::ssize(next);
  return {{results.begin(), stacked}, {stacked, results.end()}};
}

}  // namespace tutti
