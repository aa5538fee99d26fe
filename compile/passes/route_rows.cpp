// A place's launches are prepared for a few sizes only, so its rows are padded with copies of real
// ones. This pass keeps those copies out of every result, and sorts the rows that travel.
#include <algorithm>
#include <map>

#include "compile/ops/build.hpp"
#include "compile/passes/passes.hpp"

namespace tutti::detail {
namespace {

class RowRouter {
 public:
  Exprs operator()(const Expr& old, Exprs inputs) {
    const Node& node = node_of(old);
    if (const auto* route = node.as<op::Route>()) return note(*route, std::move(inputs));
    if (const auto* dispatch = node.as<op::Dispatch>()) return send(dispatch->to, inputs[1]);
    if (const auto* retrieve = node.as<op::Retrieve>()) {
      const Expr sorted = make(*retrieve, std::move(inputs));
      return {take(sorted, routes_.at(retrieve->from.route).results[op::Route::back])};
    }
    if (node.as<op::Uniform>() && is_routed(old)) return {draw(old)};
    if (node.row_use == RowUse::keeps || std::ranges::none_of(inputs, is_routed))
      return rebuild(old, std::move(inputs));
    if (node.row_use == RowUse::mixes)
      refuse("it mixes the rows at a place of an all_to_all; work on them one by one, or sum them");
    // An op that contracts rows is linear in its first operand. A product needs both masked, since
    // zero times an infinity is NaN.
    mask(node, inputs, inputs[0]);
    if (node.as<op::Matmul>() || node.as<op::Convolution>()) mask(node, inputs, inputs[1]);
    return rebuild(old, std::move(inputs));
  }

 private:
  struct Known {
    op::Route op;
    Exprs results;
    Exprs positions;  // By place: where in the whole batch each of its rows comes from.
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

  Known& route_to(Symbol place) {
    const auto found = routes_.find(route_of(place));
    if (found == routes_.end())
      refuse("it has the rows of an all_to_all, but nothing in this function sends any there");
    return found->second;
  }

  // By each row's position in the batch, as anywhere else.
  Expr draw(const Expr& old) {
    const Symbol place = *place_in(old.dims());
    Known& known = route_to(place);
    const Dims& lists = node_of(known.results[0]).inputs[0].dims();
    if (known.positions.empty()) {
      const Expr each = make(op::Iota{lists[0], DType::i64, work::RowsBefore::in_team});
      known.positions = send(known.op, flatten(broadcast(expand_dims(each, 1), lists)));
    }
    op::Uniform uniform = *node_of(old).as<op::Uniform>();
    uniform.positions = replace_rows(lists[0], named(Symbol::team_rows));
    return make(std::move(uniform), {known.positions[index_of(place)]});
  }

  void mask(const Node& node, const Exprs& inputs, Expr& x) {
    const Symbol place = *place_in(x.dims());
    const int axis = type_of(x).rows.axis;
    Dim inner = type_of(x).rows.most_inner;
    for (const Expr& other : inputs) {
      if (is_routed(other)) inner = gcd(inner, type_of(other).rows.most_inner);
    }
    const Dims around{*divide(x.dims()[axis], rows * inner), rows * named(place),
                      *divide(inner, named(place))};
    Dims column(rank_of(x) - axis, 1);
    column[0] = x.dims()[axis];
    const Expr real = route_to(place).results[op::Route::first_mask + index_of(place)];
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

Graph route_rows(const Graph& graph) { return rewrite(graph, RowRouter()); }

}  // namespace tutti::detail
