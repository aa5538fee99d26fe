// Ops without operands: inputs, variables, constants, extents and random numbers.
#include <algorithm>
#include <numbers>

#include "compile/ops/build.hpp"
#include "compile/registry.hpp"
#include "core/storage.hpp"

namespace tutti::detail {
namespace {

void check_declared(const std::string& label, const Dims& dims) {
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    const bool reserved =
        std::ranges::any_of(symbols_in(dims[axis]), [](Symbol name) { return !is_users(name); });
    if (reserved && (axis != 0 || dims[axis] != rows)) {
      refuse('\'', label, "' is declared as ", dims, ", but only `rows` comes from the batch, ",
             "alone and as the first axis; give the other axes numbers or names of their own");
    }
  }
}

}  // namespace

Expr fill(Number value, DType dtype, Dims dims) {
  const auto held = represent(value, widened(dtype));  // Halves are computed with in f32.
  if (!held) refuse("the number ", value, " does not fit ", dtype, "; cast the other operand");
  return make(op::Fill{*held, dtype, std::move(dims)});
}

Shared make_variable(std::string name, Type type, std::variant<Recipe, Array> initial) {
  auto info = std::make_shared<VariableInfo>();
  info->initial = std::move(initial);
  const op::Variable op{std::move(name), type.dtype, std::move(type.dims)};
  Shared variable{make_all(op, {}, std::move(info))[0]};
  register_variable(variable);
  return variable;
}

void op::Input::infer(Inference& node) const {
  check_declared(label, dims);
  node.result(dtype, dims);
}

void op::Variable::infer(Inference& node) const {
  check_declared(label, dims);
  node.result(dtype, dims);
}

void op::Constant::infer(Inference& node) const {
  node.result(value.dtype(), {value.shape().begin(), value.shape().end()});
}

void op::Fill::infer(Inference& node) const { node.result(dtype, dims, sharded); }

void op::Extent::infer(Inference& node) const {
  if (dtype == DType::boolean || dtype == DType::u8) refuse("an extent does not fit ", dtype);
  node.result(dtype, {});
  node.evaluates(dim);
}

Work op::Extent::work(const Sizes& node) const {
  const auto value = represent(Number(node.extents[dim]), dtype);
  if (!value) fail("the extent ", node.extents[dim], " does not fit ", dtype);
  return work::Elementwise{{}, 0, {{dtype, *value}}, {0}};
}

void op::Iota::infer(Inference& node) const {
  if (dtype == DType::boolean) refuse("it cannot count in bool");
  if (ragged_symbol_in(count))
    refuse("the rows at a place have no numbers; send an arange along with them");
  node.result(dtype, {count});
  node.set_rows_outermost();
}

Work op::Iota::work(const Sizes& node) const {
  const std::int64_t per_row = rows_in(count) > 0 ? node.extents[without_rows(count)] : 0;
  return work::Iota{dtype, node.extents[count], per_row, rows_before};
}

void op::Uniform::infer(Inference& node) const {
  node.result(dtype, dims);
  node.set_row_layout(row_inner, row_inner);
}

Work op::Uniform::work(const Sizes& node) const {
  const std::int64_t count = element_count(node.out[0].shape);
  const int axis = rows_axis(dims);
  if (axis < 0 || count == 0)
    return work::Uniform{dtype, {1, 1, count}, 1, false, ordinal, false, 0, threshold};
  const bool routed = !node.in.empty();  // It is at an expert, and is given its rows' positions.
  const std::int64_t own_rows = routed ? node.in[0].shape[0] : node.extents[Symbol::rows];
  const std::int64_t inner = node.extents[row_inner] *
                             element_count(node.extents[Dims(dims.begin() + axis + 1, dims.end())]);
  return work::Uniform{dtype,
                       {count / own_rows / inner, own_rows, inner},
                       node.extents[routed ? positions : dim_of(Symbol::team_rows)],
                       true,
                       ordinal,
                       routed,
                       0,
                       threshold};
}

Expr dropout_mask(const Expr& x, double probability) {
  if (!(probability >= 0 && probability <= 1))
    refuse("the probability must be between 0 and 1, not ", probability);
  if (probability == 0) return {};
  return make(op::Uniform{.dtype = DType::boolean,
                          .dims = x.dims(),
                          .row_inner = type_of(x).rows.most_inner,
                          .threshold = static_cast<float>(probability)});
}

Expr dropped_out(const Expr& x, const Expr& kept, double probability) {
  if (probability == 0) return x;
  return where(kept, x * (probability < 1 ? 1 / (1 - probability) : 0), 0);
}

}  // namespace tutti::detail

namespace tutti {

using namespace detail;

Expr input(std::string name, Type type, std::source_location where) {
  const LocationScope location("input", where);
  return make(op::Input{std::move(name), type.dtype, std::move(type.dims)});
}

Shared shared(std::string name, const Array& initial, std::source_location where) {
  return shared(std::move(name), initial, {initial.shape().begin(), initial.shape().end()}, where);
}

Shared shared(std::string name, const Array& initial, std::vector<Dim> dims,
              std::source_location where) {
  const LocationScope location("shared", where);
  if (!fits(dims, initial.shape())) {
    refuse('\'', name, "' is declared as ", dims, ", but its initial value has the shape ",
           initial.shape());
  }
  const Type type{initial.dtype(), std::move(dims)};
  const std::span bytes(data_of(initial), bytes_of(initial));
  if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{}; }))
    return make_variable(std::move(name), type, Recipe{initial.shape()});
  return make_variable(std::move(name), type, initial.copy());
}

const std::string& Shared::name() const {
  const auto* variable = node_of(*this).as<op::Variable>();
  if (variable == nullptr) fail(describe(*this), " is not a variable; make one with tutti::shared");
  return variable->label;
}

Expr constant(const Array& value, std::source_location where) {
  const LocationScope location("constant", where);
  return make(op::Constant{value.copy()});
}

Expr full(std::vector<Dim> dims, Operand value, DType dtype) {
  const LocationScope location("full", value);
  if (const auto& number = Access::number(value)) return fill(*number, dtype, std::move(dims));
  return broadcast(cast(Access::value(value), dtype), std::move(dims));
}

Expr zeros_like(Arg x) {
  const LocationScope location("zeros_like", x);
  return full(x.value.dims(), 0, x.value.dtype());
}

Expr ones_like(Arg x) {
  const LocationScope location("ones_like", x);
  return full(x.value.dims(), 1, x.value.dtype());
}

Expr arange(Dim count, DType dtype, std::source_location where) {
  const LocationScope location("arange", where);
  return make(op::Iota{count, dtype});
}

Expr extent(Dim dim, DType dtype, std::source_location where) {
  const LocationScope location("extent", where);
  return make(op::Extent{dim, dtype});
}

Expr uniform(std::vector<Dim> dims, DType dtype, std::source_location where) {
  const LocationScope location("uniform", where);
  const int axis = rows_axis(dims);
  const Dim inner = axis < 0 ? Dim(1) : without_rows(dims[axis]);
  if (dtype != DType::f32 && dtype != DType::f64)
    refuse("random numbers are f32 or f64, not ", dtype);
  return make(op::Uniform{dtype, std::move(dims), inner});
}

Expr normal(std::vector<Dim> dims, DType dtype, std::source_location where) {
  const LocationScope location("normal", where);
  // The Box-Muller transform: for uniform u and v, sqrt(-2 log u) cos(2 pi v) is standard normal.
  // 1 - u avoids log(0). Random ops are numbered in the order in which they are made, so the two
  // draws are separate statements: C++ leaves the order within one expression open.
  const Expr radius = sqrt(-2 * log(1 - uniform(dims, dtype)));
  return radius * cos(2 * std::numbers::pi * uniform(std::move(dims), dtype));
}

Expr dropout(Arg x, double probability) {
  const LocationScope location("dropout", x);
  require_float(x.value);
  return dropped_out(x.value, dropout_mask(x.value, probability), probability);
}

}  // namespace tutti
