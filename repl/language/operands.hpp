// The arguments of one op at the prompt. They are matched to the op's parameters by position or by
// name, and the entries of ops.cpp convert each to what the library takes.
#pragma once

#include "repl/language/evaluator.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail::prompt {

class Operands {
 public:
  // `parameters` reads like "x, axes=all". Those with a default may be left out. Below, `at` is a
  // parameter's position in that list.
  Operands(Evaluator& current, const Term& call, std::string_view parameters);

  bool has(int at) const { return terms_[at] != nullptr; }
  const Term& term(int at) const { return *terms_[at]; }
  const Value& value(int at) const { return values_[at]; }

  Expr expr(int at, std::optional<DType> dtype = {}) const;
  Expr floats(int at) const;  // As `expr`, but a list of whole numbers becomes f32.
  Expr optional(int at, std::optional<DType> dtype = DType::f32) const {  // Empty if not given.
    return has(at) ? expr(at, dtype) : Expr();
  }
  std::vector<Expr> exprs(int at) const;
  Operand operand(int at, int beside) const;  // A list of numbers takes the dtype of `beside`.

  std::int64_t integer(int at, std::int64_t otherwise = 0) const;
  std::vector<std::int64_t> integers(int at) const;  // Takes a list, or one number.
  Size2 size(int at, Size2 otherwise) const;
  Size3 size3(int at, Size3 otherwise) const;
  double real(int at, double otherwise = 0) const;
  DType dtype(int at, DType otherwise = DType::f32) const;
  Dim dim(int at) const { return evaluator.dim(term(at)); }
  std::vector<Dim> dims(int at) const { return evaluator.dims(term(at)); }

  Evaluator& evaluator;

 private:
  std::vector<const Term*> terms_;
  std::vector<Value> values_;
};

}  // namespace tutti::detail::prompt
