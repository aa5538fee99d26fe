// Ops that write to the elements that indices name: scatter, scatter_add and bincount. All are made
// of op::ScatterAdd, the transpose of a take.
#include "compile/ops/build.hpp"

namespace tutti::detail {
namespace {

// The operands of a scatter along one axis, checked against each other.
class Scattering {
 public:
  Scattering(const Expr& table, const Expr& indices, const Operand& given, Axis along)
      : axis(resolve(along, table)), table_(table.dims()), each_(table.dims()) {
    require_indices(indices);
    if (rank_of(table) != rank_of(indices))
      refuse(describe(table), " and ", describe(indices), " must have equally many axes");
    if (!Access::number(given)) require_same_dtype(table, Access::value(given));
    each_[axis] = indices.dims()[axis];
    values = full(each_, given, table.dtype());
    subject_ = index_subject(indices);
  }

  // A table of zeros, with the terms added to it.
  Expr added(const Expr& terms, const Expr& indices) const {
    return make(op::ScatterAdd{{axis, true, subject_}, table_}, {terms, broadcast(indices, each_)});
  }

  int axis;
  Expr values;  // One for each element that is written.

 private:
  Dims table_, each_;
  std::string subject_;
};

// Whether each index is the last of its equals along the axis. After a stable sort, that is so
// unless an equal one comes next. Only the indices and their order are looked up, so along `rows`
// one gather serves.
Expr is_last_of_equals(const Expr& indices, int axis) {
  const Expr order = argsort(indices, axis);
  const Expr sorted_position = argsort(order, axis);
  const Expr last = extent(indices.dims()[axis]) - 1;
  const Expr next = take_along_axis(order, minimum(sorted_position + 1, last), axis);
  return logical_or(not_equal(indices, take_along_axis(indices, next, axis)),
                    equal(sorted_position, last));
}

Expr sums_by_bin(const Expr& indices, Dim length, const Expr& weights) {
  require_indices(indices);
  if (factor_of(length) < 0) refuse("the length may not be negative, as ", length, " is");
  return make(op::ScatterAdd{{0, false, index_subject(indices)}, {length}},
              {broadcast(widened_for_sums(weights), indices.dims()), indices});
}

}  // namespace
}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr scatter_add(Arg table, Arg indices, Operand values, Axis axis) {
  const LocationScope location("scatter_add", table);
  if (table.value.dtype() == DType::boolean)
    refuse("it needs numbers, not ", describe(table.value), "; use cast, or scatter");
  const Scattering to(table.value, indices.value, values, axis);
  return table + to.added(to.values, indices.value);
}

Expr scatter(Arg table, Arg indices, Operand values, Axis axis) {
  const LocationScope location("scatter", table);
  const Scattering to(table.value, indices.value, values, axis);
  const DType dtype = table.value.dtype();
  const Expr written = to.added(full(to.values.dims(), 1, DType::i64), indices.value) > 0;
  if (Access::number(values)) return where(written, values, table);

  Expr terms = dtype == DType::boolean ? cast(to.values, DType::u8) : to.values;
  if (indices.value.dims()[to.axis] != 1)
    terms = where(is_last_of_equals(indices.value, to.axis), terms, 0);
  return where(written, cast(to.added(terms, indices.value), dtype), table);
}

Expr bincount(Arg indices, Dim length) {
  const LocationScope location("bincount", indices);
  return sums_by_bin(indices.value, length, full({}, 1, DType::i64));
}

Expr bincount(Arg indices, Dim length, Arg weights) {
  const LocationScope location("bincount", indices);
  return sums_by_bin(indices.value, length, weights.value);
}

}  // namespace tutti
