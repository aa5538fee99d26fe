// An expert's launches are prepared for only a few numbers of rows, so its rows are padded with
// copies of real ones. Elementwise work on those is harmless, but a reduction must leave them out.
#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

class AllToAllLowering {
 public:
  Exprs lower(const Node& node, Exprs& inputs) {
    if (const auto* route = node.as<op::Route>()) return note(*route, std::move(inputs));
    if (const auto* dispatch = node.as<op::Dispatch>()) return send(dispatch->to, inputs[1]);
    if (const auto* retrieve = node.as<op::Retrieve>()) {
      const Expr sorted = make(*retrieve, std::move(inputs));
      return {take(sorted, routes_.at(retrieve->from.route).results[op::Route::back])};
    }
    if (node.as<op::Uniform>() && node.results[0].expert) return {draw(node)};
    if (node.row_use == RowUse::keeps || std::ranges::none_of(inputs, is_at_expert)) return {};
    if (node.row_use == RowUse::mixes)
      refuse("it mixes the rows at a place of an all_to_all; work on them one by one, or sum them");
    // An op that contracts rows is linear in its first operand. A matmul needs both masked, since
    // zero times an infinity is NaN.
    mask(node, inputs, inputs[0]);
    if (node.as<op::Matmul>() || node.as<op::Convolution>()) mask(node, inputs, inputs[1]);
    return {};
  }

 private:
  struct Known {
    op::Route op;
    Exprs results;
    Exprs positions;  // By expert: the position in the whole batch of each of its rows.
  };

  Exprs note(const op::Route& route, Exprs inputs) {
    const auto [known, is_new] =
        routes_.try_emplace(route.route, Known{route, make_all(route, std::move(inputs)), {}});
    if (!is_new) {
      refuse(
          "this function needs it with two sets of destinations; give every output and update the ",
          "same Reduce, and build a new all_to_all for any givens that change them");
    }
    return known->second.results;
  }

  Exprs send(const op::Route& route, const Expr& x) {
    const Exprs& results = routes_.at(route.route).results;
    return make_all(op::Dispatch{route},
                    {results[op::Route::counts], take(x, results[op::Route::order])});
  }

  Known& route_to(Expert expert) {
    const auto found = routes_.find(expert.route);
    if (found == routes_.end())
      refuse("it has the rows of an all_to_all, but nothing in this function sends any there");
    return found->second;
  }

  // A random number depends on its row's position in the batch, so that is sent along.
  Expr draw(const Node& node) {
    const Expert expert = node.results[0].expert;
    Known& known = route_to(expert);
    const Dims& lists = node_of(known.results[0]).inputs[0].dims();
    if (known.positions.empty()) {
      const Expr each = make(op::Iota{lists[0], DType::i64, work::RowsBefore::in_team});
      known.positions = send(known.op, flatten(broadcast(expand_dims(each, 1), lists)));
    }
    op::Uniform uniform = *node.as<op::Uniform>();
    uniform.positions = replace_rows(lists[0], dim_of(Symbol::team_rows));
    return make(std::move(uniform), {known.positions[expert.index]});
  }

  // Replaces the padding in `x`, an input of `node`, with what changes no reduction.
  void mask(const Node& node, const Exprs& inputs, Expr& x) {
    const Expert expert = type_of(x).expert;
    const int axis = type_of(x).rows.axis;
    Dim inner = type_of(x).rows.most_inner;
    for (const Expr& other : inputs) {
      if (is_at_expert(other)) inner = gcd(inner, type_of(other).rows.most_inner);
    }
    const Dims around{*divide(x.dims()[axis], expert.rows() * inner), expert.rows(), inner};
    Dims column(rank_of(x) - axis, 1);
    column[0] = x.dims()[axis];
    const Expr real = route_to(expert).results[op::Route::first_mask + expert.index];
    const Expr spread =
        column[0] == around[1] ? real : broadcast(reshaped(real, {around[1], 1}), around);
    const auto* reduction = node.as<op::Reduction>();
    const Number nothing =
        identity(reduction != nullptr ? reduction->reduce_op : ReduceOp::sum, x.dtype());
    x = where(reshaped(spread, std::move(column)), x, fill(nothing, x.dtype(), x.dims()));
  }

  std::map<Symbol, Known> routes_;
};

}  // namespace

Graph lower_all_to_all(const Graph& graph) {
  AllToAllLowering lowering;
  return rewrite(graph,
                 [&](NodeId id, Exprs& inputs) { return lowering.lower(graph[id], inputs); });
}

}  // namespace tutti::detail
