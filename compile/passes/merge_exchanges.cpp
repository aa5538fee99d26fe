#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"
#include "core/fast_paths.hpp"

namespace tutti::detail {
namespace {

// If the node is the team's sum of each channel of an f32 value, channels last, that value.
Expr summed_by_channel(const Node& node) {
  const auto* collective = node.as<op::Collective>();
  if (collective == nullptr || collective->reduce != Reduce::sum ||
      collective->scope != Level::team || collective->per != Level::micro_batch)
    return {};
  const auto* reduction = node_of(node.inputs[0]).as<op::Reduction>();
  if (reduction == nullptr || reduction->reduce_op != ReduceOp::sum ||
      !is_fusable_reduction(node_of(node.inputs[0])))
    return {};
  const Expr& x = operand(node.inputs[0]);
  const bool fits = x.dtype() == DType::f32 && rows_in(x.dims()) == 1 && x.dims().back().fixed() &&
                    std::ssize(reduction->axes) == rank_of(x) - 1 &&
                    reduction->axes.back() == rank_of(x) - 2;
  return fits ? x : Expr();
}

// A sum over the team of x - c, or of its square, where c is one number for each channel.
struct Moment {
  NodeId total;    // The team's sum of x, from which c was made.
  NodeId centred;  // x - c
  int power;
};

// The [channels] that a value repeats, if all ranks have them.
Expr per_channel(Expr value) {
  const Dim channels = value.dims().back();
  if (!node_of(value).as<op::Broadcast>()) return {};
  value = Expr(operand(value));
  const bool fits = node_of(value).level == Level::team && rank_of(value) > 0 &&
                    value.dims().back() == channels && product(value.dims()) == channels;
  return fits ? value : Expr();
}

// Whether the value has only the 8 bits of a bf16. Its raw moments can then be summed exactly, at
// least wherever they would cancel.
bool is_coarse(const Expr& x) {
  return node_of(x).as<op::Reshape>() ? is_coarse(operand(x))
                                      : is_map(x, Fn::cast) && operand(x).dtype() == DType::bf16;
}

std::map<NodeId, Moment> find_moments(const Graph& graph, bool only_coarse) {
  std::map<std::pair<NodeId, int>, NodeId> totals;  // By the value that is summed.
  std::map<NodeId, Moment> moments;
  const auto key = [&](const Expr& x) { return std::pair(graph.id(x), index_of(x)); };
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Expr x = summed_by_channel(graph[id]);
    if (is_empty(x) || graph.attributes(id).is_gradient) continue;
    if (!only_coarse || is_coarse(x)) totals.emplace(key(x), id);
    const bool is_square = is_map(x, Fn::mul) && same_value(operand(x), operand(x, 1));
    const Expr& centred = is_square ? operand(x) : x;
    if (!is_map(centred, Fn::sub) || is_empty(per_channel(operand(centred, 1)))) continue;
    if (const auto total = totals.find(key(operand(centred))); total != totals.end())
      moments[id] = {total->second, graph.id(centred), is_square ? 2 : 1};
  }
  // A sum that is replaced has no raw moments to offer.
  const std::map<NodeId, Moment> all = moments;
  std::erase_if(moments, [&](const auto& entry) { return all.contains(entry.second.total); });
  return moments;
}

// The team's count, sum of x and sum of x², in f64.
struct RawMoments {
  RawMoments() = default;
  RawMoments(const op::Collective& collective, const Expr& own_sum) {
    const Expr& x = operand(own_sum);
    const Dim own_count = *divide(product(x.dims()), x.dims().back());
    const auto own_total = [&](const Expr& terms) { return make(node_of(own_sum).op, {terms}); };
    count = extent(replace_rows(own_count, rows_at(Level::team)), DType::f64);
    if (is_coarse(x)) {
      op::Reduction exact = *node_of(own_sum).as<op::Reduction>();
      exact.gives_f64 = true;
      first = make(collective, {make(exact, {x})});
      second = make(collective, {make(exact, {x * x})});
      return;
    }
    const Expr centre = own_sum / maximum(extent(own_count, DType::f32), 1);
    const Expr centred = x - centre;
    const Expr offset = own_total(centred);
    const Expr squares = own_total(centred * centred);
    const Expr c = cast(centre, DType::f64), d = cast(offset, DType::f64);
    const Expr own_first = c * extent(own_count, DType::f64) + d;
    const Expr own_second = cast(squares, DType::f64) + c * (own_first + d);
    first = make(collective, {own_first});
    second = make(collective, {own_second});
  }

  Expr about(const Expr& centre, int power) const {
    const Expr c = cast(reshaped(centre, first.dims()), DType::f64);
    const Expr offset = first - count * c;
    if (power == 1) return cast(offset, DType::f32);
    const Expr squares = second - c * (first + offset);
    return cast(where(squares < 0, 0, squares), DType::f32);
  }

  Expr count, first, second;
};

}  // namespace

Graph merge_exchanges(Graph graph, bool in_f32_too) {
  const std::map<NodeId, Moment> moments = find_moments(graph, !in_f32_too);
  if (moments.empty() || !is_enabled(FastPath::one_exchange)) return graph;
  std::map<NodeId, RawMoments> raw;  // By Moment::total.
  std::map<NodeId, Expr> centres;    // By Moment::centred.
  for (const auto& [id, moment] : moments) {
    raw[moment.total];
    centres[moment.centred];
  }
  return simplify(rewrite(graph, [&](NodeId id, Exprs& inputs) -> Exprs {
    if (centres.contains(id)) centres[id] = per_channel(inputs[1]);
    if (raw.contains(id)) {
      raw[id] = RawMoments(*graph[id].as<op::Collective>(), inputs[0]);
      // The second value only keeps the two sums side by side in the graph, so that they fuse.
      return {cast(raw[id].first, DType::f32), raw[id].second};
    }
    const auto found = moments.find(id);
    if (found == moments.end()) return {};
    const auto [total, centred, power] = found->second;
    return {raw.at(total).about(centres.at(centred), power)};
  }));
}

}  // namespace tutti::detail
