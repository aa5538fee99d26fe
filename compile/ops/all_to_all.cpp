// The ragged all-to-all of a mixture of experts: Route works out where each row goes, Dispatch
// sends the rows to their experts, and Retrieve brings the results back.
#include <atomic>

#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

Dims with_first(Dim first, const Expr& value) {
  Dims dims = value.dims();
  dims[0] = first;
  return dims;
}

// The batch's rows must be the outermost factor of the first axis, so that it is in batch order.
void require_rows_first(const Expr& x) {
  const RowLayout& layout = type_of(x).rows;
  if (is_at_expert(x))
    refuse("the rows of ", describe(x), " are at a place already; send them back");
  if (layout.axis != 0 || rows_in(x.dims()) != 1 ||
      layout.most_inner != without_rows(x.dims()[0])) {
    refuse(describe(x), " must have `rows` first; ",
           has_rows(x) ? "transpose it before you join any axes"
                       : "give the function's input that axis, even for a batch of one");
  }
}

}  // namespace

const op::Route& route_in(const Op& op) {
  if (const auto* dispatch = std::get_if<op::Dispatch>(&op)) return dispatch->to;
  if (const auto* retrieve = std::get_if<op::Retrieve>(&op)) return retrieve->from;
  return std::get<op::Route>(op);
}

void op::Route::infer(Inference& node) const {
  const Dim sent = product(node.in(0).dims());
  node.result(DType::i64, {sent});
  node.result(DType::i64, {sent});
  node.result(DType::i64, {dim_of(Symbol::replicas) * experts});
  for (int index = 0; index < experts; ++index)
    node.result(DType::boolean, {Expert{route, index}.rows()});
  node.routes_rows();
}

void op::Dispatch::infer(Inference& node) const {
  for (int index = 0; index < to.experts; ++index)
    node.result(node.in(1).dtype(), with_first(Expert{to.route, index}.rows(), node.in(1)));
  node.routes_rows();
}

Exprs op::Dispatch::gradient(const Backward& node) const {
  Exprs inputs{node.in[0]};
  inputs.insert(inputs.end(), node.out_gradients.begin(), node.out_gradients.end());
  return {Expr(), make(Retrieve{to}, std::move(inputs))};
}

void op::Retrieve::infer(Inference& node) const {
  const Expr& first = node.in(1);
  for (int index = 0; index < from.experts; ++index) {
    const Expr& part = node.in(1 + index);
    const Dim expected = Expert{from.route, index}.rows();
    if (rank_of(part) == 0 || part.dims()[0] != expected) {
      refuse("part ", index, " is ", describe(part), ", but its first axis must be the ", expected,
             " of this all_to_all");
    }
    if (part.dtype() != first.dtype() || with_first(1, part) != with_first(1, first))
      refuse(describe(first), " and ", describe(part), " must agree but for their rows");
  }
  node.result(first.dtype(), with_first(node_of(node.in(0)).results[0].dims[0], first));
  node.routes_rows();
}

Exprs op::Retrieve::gradient(const Backward& node) const {
  Exprs gradients = make_all(Dispatch{from}, {node.in[0], node.dy()});
  gradients.insert(gradients.begin(), Expr());
  return gradients;
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

AllToAll all_to_all(Arg destinations, std::int64_t places) {
  const LocationScope location("all_to_all", destinations);
  const Expr& to = destinations.value;
  require_indices(to);
  require_rows_first(to);
  if (rank_of(to) > 2) refuse(describe(to), " must have one destination, or a list, for each row");
  if (places < 1 || places > ragged_family_size)
    refuse("there may be from 1 to ", ragged_family_size, " places, not ", places);
  // Families are used again after 2^15 calls. Should two in one function ever coincide,
  // lower_all_to_all refuses them.
  static std::atomic<std::uint32_t> made = 0;
  const auto first = static_cast<std::uint32_t>(Symbol::first_ragged);
  const op::Route route{Symbol{first | made++ * ragged_family_size}, static_cast<int>(places)};
  const Expr lists = cast(rank_of(to) == 1 ? expand_dims(to, 1) : to, DType::i64);

  auto exchange = Access::make<AllToAll>();
  Access::dims(exchange) = to.dims();
  Access::value(exchange) = make_all(route, {lists})[op::Route::counts];
  return exchange;
}

std::vector<Expr> AllToAll::send(Arg x) const {
  const LocationScope location("all_to_all", x);
  const op::Route& route = route_in(node_of(value_).op);
  const Dims& given = x.value.dims();
  if (given.size() < dims_.size() || !std::equal(dims_.begin(), dims_.end(), given.begin())) {
    refuse(describe(x.value), " must start with the axes of the destinations, ", dims_,
           "; use broadcast_to if one row goes to several");
  }
  require_rows_first(x.value);
  Dims flat(given.begin() + std::ssize(dims_) - 1, given.end());
  flat[0] = product(dims_);
  return make_all(op::Dispatch{route}, {value_, reshaped(x.value, std::move(flat))});
}

Expr AllToAll::send_back(const std::vector<Expr>& parts, std::source_location where) const {
  const LocationScope location("all_to_all", where);
  const op::Route& route = route_in(node_of(value_).op);
  if (std::ssize(parts) != route.experts)
    refuse("got ", counted(parts.size(), "part"), " for ", counted(route.experts, "place"));
  Exprs inputs{value_};
  inputs.insert(inputs.end(), parts.begin(), parts.end());
  const Expr flat = make(op::Retrieve{route}, std::move(inputs));
  Dims dims = dims_;
  dims.insert(dims.end(), flat.dims().begin() + 1, flat.dims().end());
  return reshaped(flat, std::move(dims));
}

}  // namespace tutti
