// The values of the prompt's language, which the Evaluator makes from terms, and helpers that read
// keywords from terms.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/ranges.hpp"
#include "repl/language/parser.hpp"
#include "tutti/ops.hpp"
#include "tutti/team.hpp"

namespace tutti::detail::prompt {

// A number, or a list of numbers, has no dtype until an op or an input gives it one.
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
  return {map_to_vector(items, [](const T& item) { return Value{item}; })};
}

// Converts a number, or nested lists of numbers, to an array. Without a dtype it is i64 if all are
// integers, and else f32. Returns nothing for any other value.
std::optional<Array> literal_array(const Value& value, std::optional<DType> dtype);

// Returns the extents, or nothing if one of them is named.
std::optional<Shape> fixed_shape(const std::vector<Dim>& dims);
// Returns an input that the expression depends on, if there is one.
std::optional<Expr> input_behind(const Expr& expr);
// Returns whether the expression needs no input, no variable and no named extent.
bool is_closed(const Expr& expr);

// Returns the index of a word among `choices`. These all throw Mistake for a term that does not
// fit.
std::size_t choice_of(const Term& word, const std::vector<std::string>& choices);
DType dtype_named(const Term& word);
Reduce reduce_named(const Term& word);
Join join_named(const Term& word);
const std::string& name_in(const Term& term);                // The term must be just a name.
const Term& setting_in(const Term& term, const char* name);  // Returns the VALUE of `name=VALUE`.

}  // namespace tutti::detail::prompt
