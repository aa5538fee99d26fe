#include "repl/language/ops.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace tutti::detail::prompt {
namespace {

using In = const Operands&;

template <Expr (*op)(Arg)>
Value of_any(In a) {
  return {op(a.expr(0))};
}

template <Expr (*op)(Arg)>
Value of_floats(In a) {
  return {op(a.floats(0))};
}

template <Expr (*op)(Operand, Operand)>
Value of_two(In a) {
  return {op(a.operand(0, 1), a.operand(1, 0))};
}

template <Expr (*whole)(Arg), Expr (*along)(Arg, Axes, bool)>
Value reducing(In a) {
  if (a.has(1)) return {along(a.expr(0), a.integers(1), a.integer(2) != 0)};
  if (a.integer(2) != 0) fail("`keepdims` needs `axes`");
  return {whole(a.expr(0))};
}

Value minus(In a) { return a.has(1) ? of_two<operator- >(a) : of_any<operator- >(a); }

// Computes + - * / and ** on plain numbers, and returns nothing for any other op or operand. The
// result has no dtype either, so `-1` can be an axis and `x * (1 / 3)` keeps the dtype of x.
std::optional<Number> arithmetic(std::string_view symbol, In operands) {
  if (symbol.find_first_of("+-*/") != 0) return std::nullopt;
  const auto* last = operands.value(operands.has(1) ? 1 : 0).as<Number>();
  if (operands.value(0).as<Number>() == nullptr || last == nullptr) return std::nullopt;
  const Number a = operands.has(1) ? *operands.value(0).as<Number>() : Number(0);
  const Number b = *last;
  if (symbol == "/") return Number(a.real / b.real);
  const auto apply = [&](long double x, long double y) {
    return symbol == "+" ? x + y : symbol == "-" ? x - y : symbol == "*" ? x * y : std::pow(x, y);
  };
  if (!a.is_integer || !b.is_integer) return Number(apply(a.real, b.real));
  const long double exact = apply(a.integer, b.integer);
  const bool whole = exact == std::floor(exact) && std::abs(exact) < 0x1p63L;
  return whole ? Number(static_cast<std::int64_t>(exact)) : Number(exact);
}

Value gradients(In a) {
  const Expr scalar = a.expr(0);
  const bool several = a.value(1).as<Value::List>() != nullptr;
  const Exprs values = several ? a.exprs(1) : Exprs{a.expr(1)};
  std::unordered_set<const Node*> used;
  for (const Expr& value : in_order({&scalar, 1})) used.insert(&node_of(value));
  if (!std::ranges::all_of(values, [&](const Expr& x) { return used.contains(&node_of(x)); })) {
    reject(a.term(1).span, "the scalar is not built from this; gradients are for inputs, ",
           "variables, and named expressions of them");
  }
  return several ? list_of(grad(scalar, values)) : Value{grad(scalar, values[0])};
}

Value combined(In a) {
  const bool within_worker = a.has(2) && choice_of(a.term(2), {"team", "worker"}) == 1;
  return {combine(a.expr(0), reduce_named(a.term(1)), within_worker ? Scope::worker : Scope::team)};
}

Value padded(In a) {
  const Array flat = a.evaluator.array(a.value(1), DType::i64).astype(DType::i64);
  if (flat.shape().size() != 2 || flat.shape()[1] != 2)
    reject(a.term(1).span, "expected [before, after] for each axis, such as [[0, 0], [1, 1]]");
  std::vector<std::pair<std::int64_t, std::int64_t>> widths;
  const auto numbers = flat.values<std::int64_t>();
  for (std::size_t i = 0; i < numbers.size(); i += 2)
    widths.emplace_back(numbers[i], numbers[i + 1]);
  const std::size_t mode =
      a.has(3) ? choice_of(a.term(3), {"constant", "reflect", "replicate"}) : 0;
  if (mode == 0) return {pad(a.expr(0), widths, a.operand(2, 0))};
  if (a.has(2)) reject(a.term(2).span, "only mode=constant takes a value");
  return {pad(a.expr(0), widths, mode == 1 ? PadMode::reflect : PadMode::replicate)};
}

Value largest(In a) {
  const TopK top = top_k(a.expr(0), a.integer(1), a.integer(2, -1));
  return list_of(Exprs{top.values, top.indices});
}

Value eigenpairs(In a) {
  const Eigh pairs = eigh(a.floats(0));
  return list_of(Exprs{pairs.values, pairs.vectors});
}

// A list of numbers takes the dtype of the other operand, or is f32.
Value solved(In a) {
  const Expr matrix = a.expr(0, a.value(1).dtype().value_or(DType::f32));
  return {solve(matrix, a.expr(1, matrix.dtype()))};
}

template <Expr (*op)(Operand, Operand)>
Value of_two_floats(In a) {
  const DType dtype = a.value(0).dtype().value_or(a.value(1).dtype().value_or(DType::f32));
  return {op(a.expr(0, dtype), a.expr(1, dtype))};
}

template <Expr (*op)(Arg, Arg, Operand, Axis)>
Value scattering(In a) {
  const Expr table = a.expr(0);
  const bool is_number = a.value(2).as<Number>() != nullptr;
  const Operand values = is_number ? a.operand(2, 0) : Operand(a.expr(2, table.dtype()));
  return {op(table, a.expr(1), values, a.integer(3))};
}

Value split_up(In a) {
  const bool equally = a.value(1).as<Value::List>() == nullptr;
  const SplitAt at = equally ? SplitAt(a.integer(1)) : SplitAt(a.integers(1));
  return list_of(split(a.expr(0), at, a.integer(2)));
}

Value summed_by_subscripts(In a) {
  if (!a.term(0).is(Term::Kind::name))
    reject(a.term(0).span, "expected subscripts in backquotes, such as `ij,jk->ik`");
  return {einsum(a.term(0).text, a.exprs(1))};
}

Value gathered(In a) {
  Session& session = a.evaluator.session;
  const Join join = a.has(1) ? join_named(a.term(1)) : Join::stack;
  return {session.team.gather(session.variable(a.term(0)), join)};
}

const AllToAll& route_in(In a) {
  const auto* route = a.value(0).as<AllToAll>();
  if (route == nullptr) reject(a.term(0).span, "expected what all_to_all(...) returns");
  return *route;
}

Value sent(In a) { return list_of(route_in(a).send(a.expr(1))); }

constexpr const char* over_axes = "x, axes=all, keepdims=false";

// clang-format off
constexpr OpEntry op_table[] = {
    {"+", "a, b", of_two<operator+>},
    {"-", "a, b=none", minus},
    {"*", "a, b", of_two<operator*>},
    {"/", "a, b", of_two<operator/>},
    {"**", "a, b", of_two<pow>},
    {"<", "a, b", of_two<(operator<)>},
    {">", "a, b", of_two<(operator>)>},
    {"<=", "a, b", of_two<(operator<=)>},
    {">=", "a, b", of_two<(operator>=)>},
    {"==", "a, b", of_two<equal>},
    {"!=", "a, b", of_two<not_equal>},
    {"equal", "a, b", of_two<equal>},
    {"not_equal", "a, b", of_two<not_equal>},
    {"floor_divide", "a, b", of_two<floor_divide>},
    {"remainder", "a, b", of_two<remainder>},
    {"pow", "a, b", of_two<pow>},
    {"maximum", "a, b", of_two<maximum>},
    {"minimum", "a, b", of_two<minimum>},
    {"logical_and", "a, b", of_two<logical_and>},
    {"logical_or", "a, b", of_two<logical_or>},
    {"logical_xor", "a, b", of_two<logical_xor>},
    {"logical_not", "x", TUTTI_BUILD(logical_not(a.expr(0, DType::boolean)))},
    {"clip", "x, low, high", TUTTI_BUILD(clip(a.expr(0), a.operand(1, 0), a.operand(2, 0)))},
    {"where", "test, yes, no",
     TUTTI_BUILD(where(a.expr(0, DType::boolean), a.operand(1, 2), a.operand(2, 1)))},
    {"abs", "x", of_any<abs>},
    {"sign", "x", of_any<sign>},
    {"square", "x", of_any<square>},
    {"relu", "x", of_any<relu>},
    {"stop_gradient", "x", of_any<stop_gradient>},
    {"isnan", "x", of_floats<isnan>},
    {"isfinite", "x", of_floats<isfinite>},
    {"floor", "x", of_floats<floor>},
    {"ceil", "x", of_floats<ceil>},
    {"sqrt", "x", of_floats<sqrt>},
    {"exp", "x", of_floats<exp>},
    {"log", "x", of_floats<log>},
    {"log1p", "x", of_floats<log1p>},
    {"sin", "x", of_floats<sin>},
    {"cos", "x", of_floats<cos>},
    {"tanh", "x", of_floats<tanh>},
    {"erf", "x", of_floats<erf>},
    {"sigmoid", "x", of_floats<sigmoid>},
    {"softplus", "x", of_floats<softplus>},
    {"gelu", "x", of_floats<gelu>},
    {"cast", "x, dtype",
     TUTTI_BUILD(cast(a.dtype(1) == DType::f64 ? a.expr(0, DType::f64) : a.expr(0), a.dtype(1)))},

    {"sum", over_axes, reducing<sum, sum>},
    {"prod", over_axes, reducing<prod, prod>},
    {"max", over_axes, reducing<max, max>},
    {"min", over_axes, reducing<min, min>},
    {"mean", over_axes, reducing<mean, mean>},
    {"var", over_axes, reducing<var, var>},
    {"logsumexp", over_axes, reducing<logsumexp, logsumexp>},
    {"argmax", "x, axis, keepdims=false",
     TUTTI_BUILD(argmax(a.expr(0), a.integer(1), a.integer(2) != 0))},
    {"argmin", "x, axis, keepdims=false",
     TUTTI_BUILD(argmin(a.expr(0), a.integer(1), a.integer(2) != 0))},
    {"cumsum", "x, axis", TUTTI_BUILD(cumsum(a.expr(0), a.integer(1)))},
    {"top_k", "x, k, axis=-1", largest},

    {"matmul", "a, b",
     TUTTI_BUILD(matmul(a.expr(0, a.value(1).dtype()), a.expr(1, a.value(0).dtype())))},
    {"softmax", "x, axis", TUTTI_BUILD(softmax(a.floats(0), a.integer(1)))},
    {"log_softmax", "x, axis", TUTTI_BUILD(log_softmax(a.floats(0), a.integer(1)))},
    {"solve", "a, b", solved},
    {"inverse", "a", of_floats<inverse>},
    {"logdet", "a", of_floats<logdet>},
    {"cholesky", "a", of_floats<cholesky>},
    {"eigh", "a", eigenpairs},

    {"reshape", "x, shape", TUTTI_BUILD(reshape(a.expr(0), a.dims(1)))},
    {"flatten", "x, from=0", TUTTI_BUILD(flatten(a.expr(0), a.integer(1)))},
    {"expand_dims", "x, axis", TUTTI_BUILD(expand_dims(a.expr(0), a.integer(1)))},
    {"squeeze", "x, axis", TUTTI_BUILD(squeeze(a.expr(0), a.integer(1)))},
    {"transpose", "x, axes=reversed",
     TUTTI_BUILD(a.has(1) ? transpose(a.expr(0), a.integers(1)) : transpose(a.expr(0)))},
    {"broadcast_to", "x, shape", TUTTI_BUILD(broadcast_to(a.expr(0), a.dims(1)))},
    {"concatenate", "parts, axis=0", TUTTI_BUILD(concatenate(a.exprs(0), a.integer(1)))},
    {"stack", "parts, axis=0", TUTTI_BUILD(stack(a.exprs(0), a.integer(1)))},
    {"pad", "x, widths, value=0, mode=constant", padded},
    {"take", "table, indices, axis=0", TUTTI_BUILD(take(a.expr(0), a.expr(1), a.integer(2)))},
    {"take_along_axis", "table, indices, axis",
     TUTTI_BUILD(take_along_axis(a.expr(0), a.expr(1), a.integer(2)))},
    {"one_hot", "indices, length, dtype=f32", TUTTI_BUILD(one_hot(a.expr(0), a.dim(1), a.dtype(2)))},

    {"zeros", "shape, dtype=f32", TUTTI_BUILD(full(a.dims(0), 0, a.dtype(1)))},
    {"ones", "shape, dtype=f32", TUTTI_BUILD(full(a.dims(0), 1, a.dtype(1)))},
    {"full", "shape, value, dtype=f32", TUTTI_BUILD(full(a.dims(0), a.operand(1, 1), a.dtype(2)))},
    {"zeros_like", "x", of_any<zeros_like>},
    {"ones_like", "x", of_any<ones_like>},
    {"arange", "length, dtype=i64", TUTTI_BUILD(arange(a.dim(0), a.dtype(1, DType::i64)))},
    {"extent", "length, dtype=i64", TUTTI_BUILD(extent(a.dim(0), a.dtype(1, DType::i64)))},
    {"uniform", "shape, dtype=f32", TUTTI_BUILD(uniform(a.dims(0), a.dtype(1)))},
    {"normal", "shape, dtype=f32", TUTTI_BUILD(normal(a.dims(0), a.dtype(1)))},
    {"dropout", "x, probability",
     TUTTI_BUILD(dropout(a.floats(0), a.evaluator.number(a.value(1)).real))},

    {"round", "x", of_floats<round>},
    {"trunc", "x", of_floats<trunc>},
    {"cbrt", "x", of_floats<cbrt>},
    {"rsqrt", "x", of_floats<rsqrt>},
    {"exp2", "x", of_floats<exp2>},
    {"expm1", "x", of_floats<expm1>},
    {"log2", "x", of_floats<log2>},
    {"log10", "x", of_floats<log10>},
    {"tan", "x", of_floats<tan>},
    {"asin", "x", of_floats<asin>},
    {"acos", "x", of_floats<acos>},
    {"atan", "x", of_floats<atan>},
    {"sinh", "x", of_floats<sinh>},
    {"cosh", "x", of_floats<cosh>},
    {"asinh", "x", of_floats<asinh>},
    {"acosh", "x", of_floats<acosh>},
    {"atanh", "x", of_floats<atanh>},
    {"erfc", "x", of_floats<erfc>},
    {"lgamma", "x", of_floats<lgamma>},
    {"isinf", "x", of_floats<isinf>},
    {"silu", "x", of_floats<silu>},
    {"gelu_tanh", "x", of_floats<gelu_tanh>},
    {"atan2", "y, x", of_two_floats<atan2>},
    {"hypot", "a, b", of_two_floats<hypot>},
    {"fmod", "a, b", of_two_floats<fmod>},
    {"copysign", "magnitude, sign", of_two_floats<copysign>},
    {"any", over_axes, reducing<any, any>},
    {"all", over_axes, reducing<all, all>},
    {"cumprod", "x, axis", TUTTI_BUILD(cumprod(a.expr(0), a.integer(1)))},
    {"sort", "x, axis=-1, descending=false",
     TUTTI_BUILD(sort(a.expr(0), a.integer(1, -1), a.integer(2) != 0))},
    {"argsort", "x, axis=-1, descending=false",
     TUTTI_BUILD(argsort(a.expr(0), a.integer(1, -1), a.integer(2) != 0))},
    {"einsum", "subscripts, operands", summed_by_subscripts},
    {"split", "x, at, axis=0", split_up},
    {"flip", "x, axes", TUTTI_BUILD(flip(a.expr(0), a.integers(1)))},
    {"roll", "x, shift, axis", TUTTI_BUILD(roll(a.expr(0), a.integer(1), a.integer(2)))},
    {"tile", "x, repeats", TUTTI_BUILD(tile(a.expr(0), a.dims(1)))},
    {"tril", "x, diagonal=0", TUTTI_BUILD(tril(a.expr(0), a.integer(1)))},
    {"triu", "x, diagonal=0", TUTTI_BUILD(triu(a.expr(0), a.integer(1)))},
    {"index", "table, indices", TUTTI_BUILD(index(a.expr(0), a.exprs(1)))},
    {"scatter", "table, indices, values, axis", scattering<scatter>},
    {"scatter_add", "table, indices, values, axis", scattering<scatter_add>},
    {"bincount", "indices, length, weights=none",
     TUTTI_BUILD(a.has(2) ? bincount(a.expr(0), a.dim(1), a.expr(2))
                          : bincount(a.expr(0), a.dim(1)))},
    {"randint", "low, high, shape, dtype=i64",
     TUTTI_BUILD(randint(a.integer(0), a.integer(1), a.dims(2), a.dtype(3, DType::i64)))},
    {"categorical", "logits, axis=-1", TUTTI_BUILD(categorical(a.floats(0), a.integer(1, -1)))},

    {"grad", "scalar, values", gradients},
    {"combine", "x, by, scope=team", combined},
    {"global", "x", of_any<global>},
    {"per_piece", "x", of_any<per_piece>},
    {"end_stage", "x", of_any<end_stage>},
    {"all_to_all", "destinations, places", TUTTI_BUILD(all_to_all(a.expr(0), a.integer(1)))},
    {"send", "route, x", sent},
    {"send_back", "route, parts", TUTTI_BUILD(route_in(a).send_back(a.exprs(1)))},
    {"get", "x", TUTTI_BUILD(a.evaluator.array(a.value(0)))},
    {"gather", "variable, by=stack", gathered},
};
// clang-format on

}  // namespace

const OpEntry* find_op(const std::string& name) {
  for (const auto table : {std::span<const OpEntry>(op_table), layer_ops()}) {
    const auto found = std::ranges::find(table, name, &OpEntry::name);
    if (found != table.end()) return &*found;
  }
  return nullptr;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const OpEntry& op : op_table) {
    if (is_name_character(op.name[0])) names.emplace_back(op.name);
  }
  for (const OpEntry& op : layer_ops()) names.emplace_back(op.name);
  std::ranges::sort(names);
  return names;
}

Value apply(const OpEntry& op, Evaluator& evaluator, const Term& call) {
  const Operands operands(evaluator, call, op.parameters);
  if (const auto number = arithmetic(op.name, operands)) return {*number};
  const LocationScope location(Origin{evaluator.session.source, op.name});
  return op.build(operands);
}

}  // namespace tutti::detail::prompt
