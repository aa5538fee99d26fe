#include "repl/language/value.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/graph/graph.hpp"
#include "core/storage.hpp"

namespace tutti::detail::prompt {
namespace {

// Appends the value's numbers in row-major order. Returns false unless it has exactly this shape.
bool gather_numbers(const Value& value, std::span<const std::int64_t> shape,
                    std::vector<Number>& numbers) {
  if (const auto* number = value.as<Number>()) {
    numbers.push_back(*number);
    return shape.empty();
  }
  const auto* list = value.as<Value::List>();
  return list != nullptr && !shape.empty() && std::ssize(*list) == shape[0] &&
         std::ranges::all_of(*list, [&](const Value& item) {
           return gather_numbers(item, shape.subspan(1), numbers);
         });
}

}  // namespace

std::optional<DType> Value::dtype() const {
  if (const auto* array = as<Array>()) return array->dtype();
  if (const auto* expr = as<Expr>()) return expr->dtype();
  return std::nullopt;
}

std::optional<Array> literal_array(const Value& value, std::optional<DType> dtype) {
  Shape shape;
  for (const auto* list = value.as<Value::List>(); list != nullptr;
       list = list->empty() ? nullptr : list->front().as<Value::List>()) {
    shape.push_back(std::ssize(*list));
  }
  std::vector<Number> numbers;
  if (!gather_numbers(value, shape, numbers)) return std::nullopt;
  const bool whole = std::ranges::all_of(numbers, &Number::is_integer);
  Array array = uninitialized(dtype.value_or(whole ? DType::i64 : DType::f32), shape);
  for (std::int64_t i = 0; i < array.size(); ++i) {
    const auto held = represent(numbers[i], array.dtype());
    if (!held) fail("the number ", numbers[i], " does not fit ", array.dtype());
    store(array.dtype(), data_of(array), i, *held);
  }
  return array;
}

std::optional<Shape> fixed_shape(const std::vector<Dim>& dims) {
  Shape shape;
  for (const Dim dim : dims) {
    if (!dim.fixed()) return std::nullopt;
    shape.push_back(*dim.fixed());
  }
  return shape;
}

std::optional<Expr> input_behind(const Expr& expr) {
  for (const Expr& value : in_order({&expr, 1})) {
    if (node_of(value).as<op::Input>()) return value;
  }
  return std::nullopt;
}

// Every assignment asks this, so walking the whole graph would make a long script quadratic. The
// search is breadth first and stops at the nearest such value, which is seldom far.
bool is_closed(const Expr& expr) {
  std::unordered_set<const Node*> seen;
  std::vector<const Expr*> queue{&expr};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const Node& node = node_of(*queue[next]);
    const auto* extent = node.as<op::Extent>();
    if (is_source(node) || (extent != nullptr && !extent->dim.fixed()) ||
        !fixed_shape(queue[next]->dims()))
      return false;
    for (const Expr& input : node.inputs) {
      if (seen.insert(&node_of(input)).second) queue.push_back(&input);
    }
  }
  return true;
}

std::size_t choice_of(const Term& word, const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, word.text);
  if (word.is(Term::Kind::name) && found != choices.end()) return found - choices.begin();
  reject(word.span, "expected one of ", choices, suggestion(word.text, choices, ""));
}

DType dtype_named(const Term& word) {
  using enum DType;
  constexpr DType dtypes[] = {boolean, u8, i32, i64, f32, f64, bf16, f16};
  return dtypes[choice_of(word, {"bool", "u8", "i32", "i64", "f32", "f64", "bf16", "f16"})];
}

Reduce reduce_named(const Term& word) {
  return static_cast<Reduce>(
      choice_of(word, {"avg", "sum", "prod", "max", "min", "gather", "none"}));
}

Join join_named(const Term& word) {
  return static_cast<Join>(choice_of(word, {"stack", "concat"}));
}

const std::string& name_in(const Term& term) {
  if (!term.is(Term::Kind::name)) reject(term.span, "expected a name, not this");
  return term.text;
}

const Term& setting_in(const Term& term, const char* name) {
  if (!term.is(Term::Kind::assign) || term[0].text != name)
    reject(term.span, "expected ", name, "=...");
  return term[1];
}

}  // namespace tutti::detail::prompt
