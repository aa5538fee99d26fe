// The public `grad`. What a gradient means depends on whose rows its scalar covers, which is known
// only when the function is made. So `grad` makes a single node, and lowering expands it
// (passes/differentiate.hpp).

#include "compile/ops/build.hpp"
#include "compile/registry.hpp"

namespace tutti::detail {
namespace {

// For each value, whether the scalar depends on it. This also refuses an op in between that has no
// gradient, so that the error comes from the user's call of `grad` and not from lowering.
std::vector<bool> find_reached(const Expr& scalar, const Exprs& values) {
  const Graph graph({&scalar, 1});
  const std::vector<bool> varying = find_varying(graph, values, graph.id(scalar));
  const std::vector<bool> reaching = find_reaching(graph, graph.id(scalar));
  const auto varies = [&](const Expr& x) { return is_float(x.dtype()) && varying[graph.id(x)]; };
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (!reaching[id] || std::ranges::none_of(node.inputs, varies)) continue;
    require_gradient(node);
    const auto has_rule = [](const auto& op) {
      return requires { &std::decay_t<decltype(op)>::gradient; };
    };
    if (!needs_lowering(node) && !std::visit(has_rule, node.op))
      refuse("there is no gradient through ", node.origin, "; use stop_gradient");
  }
  std::vector<bool> reached = map_to_vector(
      values, [&](const Expr& value) { return graph.find(value) && reaching[graph.id(value)]; });
  return reached;
}

}  // namespace

std::vector<bool> find_varying(const Graph& graph, const Exprs& values, NodeId last) {
  std::vector<bool> varying(last + 1);
  for (const Expr& value : values) {
    if (const auto id = graph.find(value); id && *id <= last) varying[*id] = true;
  }
  for (NodeId id = 0; id <= last; ++id) {
    for (std::size_t i = 0; i < graph.inputs(id).size() && !varying[id]; ++i)
      varying[id] = varying[graph.inputs(id)[i]] && passes_gradient(graph[id], i);
  }
  return varying;
}

std::vector<bool> find_reaching(const Graph& graph, NodeId scalar) {
  std::vector<bool> reaching(graph.size());
  reaching[scalar] = true;
  for (NodeId id = scalar; id >= 0; --id) {
    for (std::size_t i = 0; reaching[id] && i < graph.inputs(id).size(); ++i) {
      if (passes_gradient(graph[id], i)) reaching[graph.inputs(id)[i]] = true;
    }
  }
  return reaching;
}

void require_gradient(const Node& node) {
  const auto* kernel = node.as<op::UserKernel>();
  if (kernel != nullptr && !kernel_info(kernel->id).gradient) {
    refuse("the kernel (", node.origin,
           ") has no gradient; give tutti::kernel one, or use stop_gradient");
  }
  const auto* combine = node.as<op::Combine>();
  const auto* collect = node.as<op::Collective>();
  const Reduce reduce = combine != nullptr   ? combine->reduce
                        : collect != nullptr ? collect->reduce
                                             : Reduce::sum;
  const bool gathers_rows = reduce == Reduce::gather && has_rows(node.inputs[0]);
  if (reduce != Reduce::sum && reduce != Reduce::avg && !gathers_rows) {
    refuse(
        "gradients pass through a combine only for sum and avg, or a gather of rows; not for this ",
        reduce, " (", node.origin, "); use global or stop_gradient");
  }
}

Exprs apply_gradient_rule(const Op& op, const Backward& backward) {
  return std::visit(
      [&](const auto& which) -> Exprs {
        if constexpr (requires { which.gradient(backward); }) return which.gradient(backward);
        refuse("it has no gradient of its own, so there is no second derivative through it");
      },
      op);
}

void accumulate(Expr& total, const Expr& term) {
  if (is_empty(term)) return;
  if (is_empty(total)) return void(total = term);
  constexpr std::size_t most_parts = 16;  // Each join lists them all again.
  const bool may_join = is_padded(total) && is_padded(term) && total.dims() == term.dims() &&
                        node_of(total).inputs.size() <= most_parts;
  const Exprs joined = may_join ? join_padded({total, term}) : Exprs();
  total = joined.size() == 1 ? joined[0] : total + term;
}

void op::Composite::infer(Inference& node) const {
  node.result_with_layout(node.in(0).dtype(), node.in(0).dims(), type_of(node.in(0)).rows);
  node.set_row_use(RowUse::keeps);
}

Exprs op::Composite::gradient(const Backward& node) const {
  Exprs gradients(node.in.size());
  gradients[0] = node.dy();
  return gradients;
}

void op::Grad::infer(Inference& node) const {
  const Expr& scalar = node.in(0);
  if (rank_of(scalar) != 0) refuse(describe(scalar), " is not a scalar; take its sum or mean");
  for (const Expr& value : node.inputs()) require_float(value);
  for (const Expr& value : std::span(node.inputs()).subspan(1))
    node.result(value.dtype(), value.dims());
  node.set_rows_outermost();
}

void op::Reaches::infer(Inference& node) const {
  node.result(DType::boolean, {});
  node.contracts_rows();
}

Expr reach_of(const Expr& gradient) {
  const Node& node = node_of(gradient);
  if (const auto* grad = node.as<op::Grad>()) {
    if (grad->reached[index_of(gradient)]) return {};
    return make(op::Reaches{}, {node.inputs[0], node.inputs[index_of(gradient) + 1]});
  }
  const bool is_named = node.as<op::Identity>() && !node.as<op::Identity>()->label.empty();
  if (node.as<op::Combine>() || node.as<op::Global>() || is_named) return reach_of(node.inputs[0]);
  const auto* map = node.as<op::Map>();
  if (map == nullptr) return {};
  const Node& first = node_of(node.inputs[0]);
  const Expr& scalar = first.as<op::Broadcast>() ? first.inputs[0] : node.inputs[0];
  if (map->fn == Fn::where && node_of(scalar).as<op::Reaches>()) return scalar;
  // Scaling or clipping keeps a zero gradient zero, so it stays in doubt. Adding a term does not.
  constexpr std::array keep_zero{Fn::cast, Fn::neg,     Fn::sign,    Fn::mul,
                                 Fn::div,  Fn::maximum, Fn::minimum, Fn::where};
  if (std::ranges::count(keep_zero, map->fn) == 0) return {};
  const Expr* only = nullptr;
  for (const Expr& operand : std::span(node.inputs).subspan(map->fn == Fn::where ? 1 : 0)) {
    if (node_of(operand).as<op::Fill>() || node_of(operand).as<op::Broadcast>()) continue;
    if (only != nullptr) return {};
    only = &operand;
  }
  return only != nullptr ? reach_of(*only) : Expr();
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

std::vector<Expr> grad(Arg scalar, const std::vector<Expr>& with_respect_to) {
  const LocationScope location("grad", scalar);
  Exprs inputs{scalar.value};
  inputs.insert(inputs.end(), with_respect_to.begin(), with_respect_to.end());
  return make_all(op::Grad{find_reached(scalar.value, with_respect_to)}, std::move(inputs));
}

Expr grad(Arg scalar, const Expr& with_respect_to) {
  return grad(std::move(scalar), Exprs{with_respect_to})[0];
}

std::vector<Expr> grad(Arg scalar, std::initializer_list<Expr> with_respect_to) {
  return grad(std::move(scalar), Exprs(with_respect_to));
}

std::vector<Expr> grad(Arg scalar, const std::vector<Shared>& with_respect_to) {
  return grad(std::move(scalar), Exprs(with_respect_to.begin(), with_respect_to.end()));
}

}  // namespace tutti
