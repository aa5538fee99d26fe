// What a term stands for.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "repl/language/parser.hpp"
#include "tutti/ops.hpp"
#include "tutti/team.hpp"

namespace tutti::detail::prompt {

// Numbers, and lists of them, have no dtype until they meet one.
struct Value {
  using List = std::vector<Value>;

  template <class T>
  const T* as() const {
    return std::get_if<T>(&held);
  }
  std::optional<DType> dtype() const;

  std::variant<Number, Array, Expr, AllToAll, List> held;
};

template <class T>
Value list_of(const std::vector<T>& items) {
  Value::List list;
  list.reserve(items.size());
  for (const T& item : items) list.push_back({item});
  return {std::move(list)};
}

// Throws Error for a list that is too large or too deep, as `a = [a, a]` would soon make one.
class ListBuilder {
 public:
  void add(Value item);
  Value take() { return {std::move(items_)}; }

 private:
  Value::List items_;
  std::size_t size_ = 0;
};

// A number, or lists of numbers, as an array: by default i64 if all are whole, and else f32.
// Nothing for any other value.
std::optional<Array> literal_array(const Value& value, std::optional<DType> dtype);

std::optional<Shape> fixed_shape(const std::vector<Dim>& dims);  // Unless a name is involved.
// The input that an expression depends on, if any.
std::optional<Expr> input_behind(const Expr& expr);
// Whether it needs no input, no variable and no named extent.
bool is_closed(const Expr& expr);

// The place of a word among `choices`.
std::size_t choice_of(const Term& word, const std::vector<std::string>& choices);
DType dtype_named(const Term& word);
Reduce reduce_named(const Term& word);
Join join_named(const Term& word);
const std::string& name_in(const Term& term);                // Which must be just a name.
const Term& setting_in(const Term& term, const char* name);  // The VALUE of `name=VALUE`.

}  // namespace tutti::detail::prompt
