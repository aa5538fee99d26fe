// An op's arguments, matched to its parameters and converted to what the library takes.
#pragma once

#include "repl/language/evaluator.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail::prompt {

class Operands {
 public:
  // `parameters` is as in "x, axes=all": those with a default may be left out.
  Operands(Evaluator& current, const Term& call, std::string_view parameters);

  bool has(int at) const { return terms_[at] != nullptr; }
  const Term& term(int at) const { return *terms_[at]; }
  const Value& value(int at) const { return values_[at]; }

  Expr expr(int at, std::optional<DType> dtype = {}) const;
  Expr floats(int at) const;  // A list of whole numbers becomes f32.
  std::vector<Expr> exprs(int at) const;
  Operand operand(int at, int beside) const;  // A list of numbers takes the dtype of `beside`.

  std::int64_t integer(int at, std::int64_t otherwise = 0) const;
  std::vector<std::int64_t> integers(int at) const;  // A list, or just one.
  Size2 size(int at, Size2 otherwise) const;
  DType dtype(int at, DType otherwise = DType::f32) const;
  Dim dim(int at) const { return evaluator.dim(term(at)); }
  std::vector<Dim> dims(int at) const { return evaluator.dims(term(at)); }

  Evaluator& evaluator;

 private:
  std::vector<const Term*> terms_;
  std::vector<Value> values_;
};

}  // namespace tutti::detail::prompt
