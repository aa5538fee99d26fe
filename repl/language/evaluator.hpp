// Evaluates the terms that the parser makes, for the prompt's commands. Ops only build graph, as in
// C++. That graph is computed when a command needs an array.
#pragma once

#include <map>

#include "repl/language/session.hpp"

namespace tutti::detail::prompt {

// Returns `body()`, and turns an Error that it throws into a Mistake that points at `where`. A
// Mistake keeps its narrower span, and WorkerLost, which is not the line's fault, passes unchanged.
template <class Body>
auto blame(Span where, const Body& body) {
  try {
    return body();
  } catch (const Mistake&) {
    throw;
  } catch (const WorkerLost&) {
    throw;
  } catch (const Error& error) {
    throw Mistake(where, error.what());
  }
}

// Returns whether the name is built in, as `pi` and `true` are.
bool is_constant(const std::string& name);

class Evaluator {
 public:
  // With `for_later` the values may become part of a function. The evaluator then reads no
  // variable, since that would freeze the variable's present value into the function.
  explicit Evaluator(Session& current, bool for_later = false)
      : session(current), for_later_(for_later) {}

  Value value(const Term& term);

  // These evaluate a term, or convert a value, to the type that they name. `dtype` applies only to
  // numbers and lists of numbers, which have none of their own.
  Array array(const Term& term, std::optional<DType> dtype = {});
  Array array(const Value& value, std::optional<DType> dtype = {});
  Expr expr(const Term& term, std::optional<DType> dtype = {});
  static Expr expr(const Value& value, std::optional<DType> dtype = {});
  Number number(const Value& value);
  std::int64_t integer(const Value& value);
  std::int64_t integer(const Term& term);
  int rank(const Term& term);

  // These read shapes and types. A name that has no value makes a named Dim, as in f32[rows, n].
  Dim dim(const Term& term);
  std::vector<Dim> dims(const Term& list);
  Type type(const Term& term);
  Dim bound_in(const Term& term, const Expr& of);  // A number, or an extent of the names in `of`.

  // Applies the subscripts of `index`, a Term::Kind::index, to `base`.
  Value select(const Value& base, const Term& index);

  Session& session;
  std::map<std::string, Value> locals;  // The names that a scan gives its step. They hide others.

 private:
  Value unblamed(const Term& term);
  Value named(const Term& name);
  Value called(const Term& call);
  Expr where_true(const Expr& base, int axis, const Value& mask);
  Expr select_on(const Expr& base, int axis, const Term& subscript);

  bool for_later_;
};

}  // namespace tutti::detail::prompt
