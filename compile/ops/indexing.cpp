// Ops that pick elements by index, and their transposes.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// The dims of what `take` picks from a table.
Dims picked_dims(const op::Take& take, const Dims& table, const Dims& indices) {
  if (take.along) return indices;
  Dims dims = table;
  dims.insert(dims.erase(dims.begin() + take.axis), indices.begin(), indices.end());
  return dims;
}

work::Indexing indexing(const op::Take& take, const Sizes::Value& table, const Sizes& node) {
  const Sizes::Value& indices = node.in[1];
  return {table.dtype,
          indices.dtype,
          around(table.shape, take.axis),
          take.along ? indices.shape[take.axis] : element_count(indices.shape),
          take.along,
          cat(node.label, ": ", take.subject)};
}

}  // namespace

std::string index_subject(const Expr& indices, const char* noun) {
  const std::string title = source_name(indices);
  return cat(title.empty() ? describe(indices) : cat('\'', title, '\''), " holds the ", noun);
}

Expr pick_along(const Expr& table, const Expr& indices, int axis, std::string subject) {
  // The other axes broadcast against each other.
  Dims table_dims = table.dims();
  Dims index_dims = indices.dims();
  table_dims[axis] = 1;
  index_dims = table_dims = broadcast_dims(table_dims, index_dims);
  table_dims[axis] = table.dims()[axis];
  return make(op::Take{axis, true, std::move(subject)},
              {broadcast(table, std::move(table_dims)), broadcast(indices, std::move(index_dims))});
}

void require_indices(const Expr& x) {
  if (!is_integer(x.dtype()))
    refuse("indices and labels must be integers, not ", describe(x), "; use cast");
}

void op::Take::infer(Inference& node) const {
  node.works_along(node.in(0).dims()[axis]);
  node.result(node.in(0).dtype(), picked_dims(*this, node.in(0).dims(), node.in(1).dims()));
}

Exprs op::Take::gradient(const Backward& node) const {
  return {make(ScatterAdd{*this, node.x().dims()}, {node.dy(), node.in[1]}), Expr()};
}

Work op::Take::work(const Sizes& node) const {
  return work::Take{indexing(*this, node.in[0], node)};
}

void op::ScatterAdd::infer(Inference& node) const {
  node.works_along(dims[take.axis]);
  if (has_rows(node.in(0)) && rows_in(dims) == 0) node.contracts_rows();
  node.result(node.in(0).dtype(), dims);
}

Exprs op::ScatterAdd::gradient(const Backward& node) const {
  return {make(take, {node.dy(), node.in[1]}), Expr()};
}

WorkList op::ScatterAdd::work(const Sizes& node) const {
  return WorkList::of(work::ScatterAdd{indexing(take, node.out[0], node), node.in.size() == 3}, 3);
}

void op::ReplaceRows::infer(Inference& node) const { node.result_like(node.in(0)); }

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr take(Arg table, Arg indices, Axis axis) {
  const LocationScope location("take", table);
  require_indices(indices.value);
  return make(op::Take{resolve(axis, table.value), false, index_subject(indices.value)},
              {table.value, indices.value});
}

Expr take_along_axis(Arg table, Arg indices, Axis axis) {
  const LocationScope location("take_along_axis", table);
  require_indices(indices.value);
  if (rank_of(table.value) != rank_of(indices.value)) {
    refuse(describe(table.value), " and ", describe(indices.value), " must have equally many axes");
  }
  return pick_along(table.value, indices.value, resolve(axis, table.value),
                    index_subject(indices.value));
}

Expr one_hot(Arg indices, Dim classes, DType dtype) {
  const LocationScope location("one_hot", indices);
  require_indices(indices.value);
  const Expr column = expand_dims(indices, -1);
  Dims dims = column.dims();
  dims.back() = classes;
  const op::Take take{rank_of(indices.value), true, index_subject(indices.value)};
  const Expr ones = full(column.dims(), 1, dtype == DType::boolean ? DType::u8 : dtype);
  return cast(make(op::ScatterAdd{take, std::move(dims)}, {ones, column}), dtype);
}

}  // namespace tutti
