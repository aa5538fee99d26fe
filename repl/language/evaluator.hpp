// From terms to values. Ops build graph, which is computed only when an array is needed.
#pragma once

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// Runs `body`, and makes any Error that it throws point at `where`.
void blame(Span where, const std::function<void()>& body);

bool is_constant(const std::string& name);  // Such as `pi` or `true`.

class Evaluator {
 public:
  // `for_later`: the values may go into a function, so no variable may be read on the way.
  explicit Evaluator(Session& current, bool for_later = false)
      : session(current), for_later_(for_later) {}

  Value value(const Term& term);

  // A `dtype` is for numbers, and lists of them.
  Array array(const Term& term, std::optional<DType> dtype = {});
  Array array(const Value& value, std::optional<DType> dtype = {});
  Expr expr(const Term& term, std::optional<DType> dtype = {});
  static Expr expr(const Value& value, std::optional<DType> dtype = {});
  Number number(const Value& value);
  std::int64_t integer(const Value& value);
  std::int64_t integer(const Term& term);
  int rank(const Term& term);

  // In these, a name that stands for nothing is a named extent.
  Dim dim(const Term& term);
  std::vector<Dim> dims(const Term& list);
  Type type(const Term& term);

  // `base`, with the subscripts of a Term::Kind::index.
  Value select(const Value& base, const Term& index);

  Session& session;

 private:
  Value unblamed(const Term& term);
  Value named(const Term& name);
  Value called(const Term& call);
  Expr select_on(const Expr& base, int axis, const Term& subscript);

  bool for_later_;
};

}  // namespace tutti::detail::prompt
