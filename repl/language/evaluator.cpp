#include "repl/language/evaluator.hpp"

#include <cmath>
#include <numbers>

#include "core/shape.hpp"
#include "repl/language/invocation.hpp"
#include "repl/language/ops.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail::prompt {
namespace {

const std::map<std::string, Number>& constants() {
  static const std::map<std::string, Number> table{{"false", Number(0)},
                                                   {"true", Number(1)},
                                                   {"False", Number(0)},
                                                   {"True", Number(1)},
                                                   {"inf", Number(HUGE_VAL)},
                                                   {"nan", Number(std::nan(""))},
                                                   {"pi", Number(std::numbers::pi)}};
  return table;
}

Array require_literal(const Value& value, std::optional<DType> dtype) {
  if (const auto array = literal_array(value, dtype)) return *array;
  if (value.as<AllToAll>() != nullptr)
    fail("a route is no array; it is for `send` and `send_back`");
  fail("only a list of numbers, with rows of one length, is an array; `stack` joins arrays");
}

std::size_t count_items(const Value& value, std::size_t depth) {
  if (depth > max_axes) fail("lists may be nested at most ", max_axes, " deep");
  std::size_t count = 1;
  if (const auto* list = value.as<Value::List>()) {
    for (const Value& item : *list) count += count_items(item, depth + 1);
  }
  return count;
}

// Evaluates a list, and throws Error if it gets too large or too deep. Repeating `a = [a, a]` would
// otherwise soon use up the memory.
Value evaluate_list(Evaluator& evaluator, const Term& list) {
  constexpr std::size_t most_items = 100'000;
  Value::List items;
  for (std::size_t size = 0; const Term& item : list.parts) {
    size += count_items(items.emplace_back(evaluator.value(item)), 1);
    if (size > most_items) fail("a list may hold ", most_items, " items in all; `load` a file");
  }
  return {std::move(items)};
}

}  // namespace

bool is_constant(const std::string& name) { return constants().contains(name); }

Value Evaluator::value(const Term& term) {
  return blame(term.span, [&] { return unblamed(term); });
}

Value Evaluator::unblamed(const Term& term) {
  switch (term.kind) {
    case Term::Kind::number: return {term.number};
    case Term::Kind::name: return named(term);
    case Term::Kind::call: return called(term);
    case Term::Kind::index: return select(value(term[0]), term);
    case Term::Kind::rank: return {session.team.get(session.variable(term[0]), rank(term[1]))};
    case Term::Kind::list: return evaluate_list(*this, term);
    default: reject(term.head, "expected a value, so '", term.text, "' cannot stand here");
  }
}

Value Evaluator::named(const Term& name) {
  if (const auto local = locals.find(name.text); local != locals.end()) return local->second;
  if (const auto found = session.find_value(name.text)) return *found;
  if (is_constant(name.text)) return {constants().at(name.text)};
  const std::size_t dot = name.text.rfind('.');
  if (const auto owner =
          dot != std::string::npos ? session.find_value(name.text.substr(0, dot)) : std::nullopt) {
    const LocationScope location(Origin{session.source, "transpose"});
    if (name.text.ends_with(".T")) return {transpose(expr(*owner))};
    if (!name.text.ends_with(".shape"))
      fail("a value has only .shape and .T; for an op, write op(VALUE)");
    return list_of(
        map_to_vector(array(*owner).shape(), [](std::int64_t length) { return Number(length); }));
  }
  if (session.find_function(name.text) || find_op(name.text))
    fail("'", name.text, "' must be called, as in ", name.text, "(...)");
  fail("there is no '", name.text, "'",
       suggestion(name.text, session.names(), "; `vars` lists the names"));
}

Value Evaluator::called(const Term& call) {
  if (session.find_function(call.text)) return Invocation(session, call).run(false);
  if (const OpEntry* op = find_op(call.text)) return apply(*op, *this, call);
  std::vector<std::string> known = op_names();
  for (const auto& [name, function] : session.functions()) known.push_back(name);
  reject(call.head, "there is no function or op '", call.text, "'",
         suggestion(call.text, known, "; `funcs` and `help ops` list them"));
}

Array Evaluator::array(const Term& term, std::optional<DType> dtype) {
  return blame(term.span, [&] { return array(value(term), dtype); });
}

Array Evaluator::array(const Value& value, std::optional<DType> dtype) {
  if (const auto* array = value.as<Array>()) return *array;
  if (const auto* expr = value.as<Expr>()) return session.compute(*expr);
  return require_literal(value, dtype);
}

Expr Evaluator::expr(const Term& term, std::optional<DType> dtype) {
  const Value found = value(term);
  const LocationScope location(Origin{session.source, "constant"});
  return blame(term.span, [&] { return expr(found, dtype); });
}

Expr Evaluator::expr(const Value& value, std::optional<DType> dtype) {
  if (const auto* expr = value.as<Expr>()) return *expr;
  const auto* array = value.as<Array>();
  return constant(array != nullptr ? *array : require_literal(value, dtype));
}

Number Evaluator::number(const Value& value) {
  if (const auto* number = value.as<Number>()) return *number;
  const auto* expr = value.as<Expr>();
  if (expr != nullptr && for_later_ && !is_closed(*expr)) fail("expected a fixed number");
  const Array only = array(value);
  if (!only.shape().empty()) fail("expected a number, not ", only.dtype(), only.shape());
  return load(only.dtype(), data_of(only), 0);
}

std::int64_t Evaluator::integer(const Value& value) {
  const auto whole = represent(number(value), DType::i64);
  if (!whole) fail("expected a whole number, not ", number(value));
  return whole->integer;
}

std::int64_t Evaluator::integer(const Term& term) {
  return blame(term.span, [&] { return integer(value(term)); });
}

int Evaluator::rank(const Term& term) {
  const std::int64_t rank = integer(term);
  if (rank >= session.team.size())
    reject(term.span, "there is no rank ", rank, " in a team of ", session.team.size());
  return static_cast<int>(rank);
}

Dim Evaluator::dim(const Term& term) {
  if (term.is(Term::Kind::call) && term.text == "-" && term.parts.size() == 1) return -dim(term[0]);
  if (term.is(Term::Kind::call) && term.parts.size() == 2) {
    if (term.text == "*") return dim(term[0]) * dim(term[1]);
    if (term.text == "+") return dim(term[0]) + dim(term[1]);
    if (term.text == "-") return dim(term[0]) - dim(term[1]);
    if (term.text == "/") {  // Plain numbers must divide evenly, as everywhere at the prompt.
      const Dim quotient = dim(term[0]) / dim(term[1]);
      return quotient.fixed() ? integer(term) : quotient;
    }
  }
  if (term.is(Term::Kind::name) && (term.text == "rows" || !session.find_value(term.text)))
    return Dim(term.text);
  return integer(term);
}

Dim Evaluator::bound_in(const Term& term, const Expr& of) {
  const std::function<bool(const Term&)> names_axis = [&](const Term& part) {
    if (!part.is(Term::Kind::name)) return std::ranges::any_of(part.parts, names_axis);
    if (session.find_value(part.text) || locals.contains(part.text) || is_constant(part.text))
      return false;
    const std::vector<Symbol> symbols = symbols_in(node_of(of));
    return std::ranges::count(symbols, symbols_in(Dim(part.text))[0]) > 0;
  };
  return names_axis(term) ? dim(term) : integer(term);
}

std::vector<Dim> Evaluator::dims(const Term& list) {
  if (list.is(Term::Kind::number)) return {dim(list)};
  if (!list.is(Term::Kind::list)) reject(list.span, "expected a shape, such as [rows, 3]");
  return map_to_vector(list.parts, [&](const Term& extent) { return dim(extent); });
}

Type Evaluator::type(const Term& term) {
  if (!term.is(Term::Kind::index)) return {dtype_named(term), {}};
  Type type{dtype_named(term[0]), {}};
  for (const Term& extent : std::span(term.parts).subspan(1)) type.dims.push_back(dim(extent));
  return type;
}

Value Evaluator::select(const Value& base, const Term& index) {
  const auto subscripts = std::span(index.parts).subspan(1);
  const auto* list = base.as<Value::List>();
  if (list != nullptr && subscripts.size() == 1 && !literal_array(base, DType::f64)) {
    const std::int64_t at = integer(subscripts[0]);
    if (at < -std::ssize(*list) || at >= std::ssize(*list))
      reject(subscripts[0].span, "the list has ", counted(list->size(), "item"));
    return (*list)[at < 0 ? at + std::ssize(*list) : at];
  }
  const LocationScope location(Origin{session.source, "index"});
  Expr result = expr(base);
  // A sliced variable is first computed whole, so that its bounds are clamped as an array's are.
  if (!for_later_ && locals.empty() && has_rows(result) && !input_behind(result))
    result = expr(Value{session.compute(result)});
  if (std::ssize(subscripts) > rank_of(result))
    fail("too many subscripts for ", Type{result.dtype(), result.dims()});
  // The last axis goes first, so that dropping an axis does not renumber those still to come.
  for (int axis = static_cast<int>(subscripts.size()) - 1; axis >= 0; --axis)
    result = select_on(result, axis, subscripts[axis]);
  return {result};
}

// NumPy's x[mask]. The mask may cover several axes, which become one.
Expr Evaluator::where_true(const Expr& base, int axis, const Value& mask) {
  const auto* open = mask.as<Expr>();
  if (open != nullptr && (input_behind(*open) || (for_later_ && !is_closed(*open))))
    fail(
        "a mask in a function would make its shape depend on the data; write where(MASK, VALUE, "
        "0)");
  const Array chosen = array(mask);
  Dims dims = base.dims();
  const auto first = dims.begin() + axis;
  const auto count = std::ssize(chosen.shape());
  if (count == 0 || count > dims.end() - first ||
      !std::equal(first, first + count, chosen.shape().begin()))
    fail("the mask is ", chosen.shape(), ", which does not fit ", dims, " from axis ", axis);
  *dims.erase(first, first + count - 1) = chosen.size();
  std::vector<std::int64_t> indices;
  for (std::int64_t at = 0; const bool is_chosen : chosen.values<bool>()) {
    if (is_chosen) indices.push_back(at);
    ++at;
  }
  return take(reshape(base, dims), constant(tutti::array({std::ssize(indices)}, indices)), axis);
}

Expr Evaluator::select_on(const Expr& base, int axis, const Term& subscript) {
  if (subscript.is(Term::Kind::range)) {
    const auto bound = [&](std::size_t which) {
      const Term& term = subscript[which];
      return term.is(Term::Kind::omitted) ? std::nullopt : std::optional(bound_in(term, base));
    };
    const auto [begin, end] = std::array{bound(0), bound(1)};
    const std::int64_t step = subscript[2].is(Term::Kind::omitted) ? 1 : integer(subscript[2]);
    return slice(base, axis, begin, end, step);
  }
  const Value picked = value(subscript);
  if (picked.dtype() == DType::boolean) return where_true(base, axis, picked);
  if (!picked.as<Number>()) return take(base, expr(picked), axis);
  const std::int64_t at = integer(picked);
  // A named axis is checked at the call. Here it only has the limit that every extent has.
  const std::int64_t length = base.dims()[axis].fixed().value_or(std::int64_t{1} << 56);
  if (at < -length || at >= length)
    reject(subscript.span, "axis ", axis, " has the length ", base.dims()[axis]);
  return squeeze(slice(base, axis, at, at == -1 ? std::nullopt : std::optional(at + 1)), axis);
}

}  // namespace tutti::detail::prompt
