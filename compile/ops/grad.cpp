// `grad` as the user sees it. What a gradient means depends on whose rows its scalar covers, which
// only the function knows, so it stays one node until the graph is lowered.
#include <unordered_set>

#include "compile/ops/build.hpp"
#include "compile/registry.hpp"

namespace tutti::detail {
namespace {

bool stops_gradient(const Node& node) {
  const auto* identity = node.as<op::Identity>();
  return identity != nullptr && identity->stops_gradient;
}

// Whether a gradient gets from the scalar to each value. Refuses now, at the user's line, what
// lowering would refuse later.
std::vector<bool> find_reached(const Expr& scalar, const Exprs& values) {
  const Exprs order = in_order({&scalar, 1});
  const auto varying = find_varying(order, values);
  const auto varies = [&](const Expr& x) {
    return is_float(x.dtype()) && varying.contains(&node_of(x));
  };
  std::unordered_set<const Node*> reached{&node_of(scalar)};
  for (auto value = order.rbegin(); value != order.rend(); ++value) {
    const Node& node = node_of(*value);
    if (!reached.contains(&node) || stops_gradient(node) ||
        std::ranges::none_of(node.inputs, varies))
      continue;
    require_gradient(node);
    for (const Expr& input : node.inputs) {
      if (varies(input)) reached.insert(&node_of(input));
    }
  }
  std::vector<bool> by_value;
  for (const Expr& value : values) by_value.push_back(reached.contains(&node_of(value)));
  return by_value;
}

}  // namespace

std::unordered_set<const Node*> find_varying(const Exprs& order, const Exprs& values) {
  std::unordered_set<const Node*> varying;
  for (const Expr& value : values) varying.insert(&node_of(value));
  for (const Expr& value : order) {
    const Node& node = node_of(value);
    if (stops_gradient(node)) continue;
    for (const Expr& input : node.inputs) {
      if (is_float(input.dtype()) && varying.contains(&node_of(input))) varying.insert(&node);
    }
  }
  return varying;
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
  if (reduce != Reduce::sum && reduce != Reduce::avg) {
    refuse("gradients pass through a combine only for sum and avg, not ", reduce, " (", node.origin,
           "); use global or stop_gradient");
  }
}

void op::Grad::infer(Inference& node) const {
  const Expr& scalar = node.in(0);
  if (rank_of(scalar) != 0) refuse(describe(scalar), " is not a scalar; take its sum or mean");
  for (const Expr& value : node.inputs()) require_float(value);
  for (const Expr& value : std::span(node.inputs()).subspan(1))
    node.result(value.dtype(), value.dims());
  node.lays_rows_first();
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
  if (node.as<op::Combine>() || node.as<op::Global>()) return reach_of(node.inputs[0]);
  const auto* map = node.as<op::Map>();
  if (map == nullptr) return {};
  const Node& first = node_of(node.inputs[0]);
  const Expr& scalar = first.as<op::Broadcast>() ? first.inputs[0] : node.inputs[0];
  if (map->fn == Fn::where && node_of(scalar).as<op::Reaches>()) return scalar;
  // A gradient that is scaled or clipped is still that gradient. One with a term added is another.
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
