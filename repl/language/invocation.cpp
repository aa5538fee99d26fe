#include "repl/language/invocation.hpp"

#include <climits>

#include "repl/language/evaluator.hpp"

namespace tutti::detail::prompt {
namespace {

int small_integer(Session& session, const Term& term) {
  const std::int64_t number = Evaluator(session).integer(term);
  if (number < 0 || number > INT_MAX) reject(term.span, "this number is out of range");
  return static_cast<int>(number);
}

// Whether it is a list of selections, one for each worker, and not a list of rows.
bool is_for_each(Session& session, const Term& term) {
  if (!term.is(Term::Kind::list) || term.parts.empty()) return false;
  return term[0].is(Term::Kind::range) ||
         !Evaluator(session).array(term[0], DType::i64).shape().empty();
}

void set_option(Session& session, const Term& name, const Term& value, CallOptions& options) {
  const bool is_list = value.is(Term::Kind::list);
  switch (choice_of(name, {"batch", "local_batch", "slices", "own_rows", "outputs"})) {
    case 0: options.batch = selection_of(session, value); break;
    case 1:
      for (const Term& own :
           is_for_each(session, value) ? std::span(value.parts) : std::span(&value, 1))
        options.local_batch.push_back(selection_of(session, own));
      break;
    case 3: options.own_rows = small_integer(session, value) != 0; break;
    case 2: options.slices = small_integer(session, value); break;
    default:
      for (const Term& output : is_list ? std::span(value.parts) : std::span(&value, 1))
        options.outputs.push_back(small_integer(session, output));
  }
}

}  // namespace

Selection selection_of(Session& session, const Term& term) {
  Evaluator evaluator(session);
  if (term.is(Term::Kind::typed))  // Outside brackets, `begin:end` parses as `name: type`.
    return Range{evaluator.integer(term[0]), evaluator.integer(term[1])};
  if (!term.is(Term::Kind::range)) return evaluator.array(term, DType::i64);
  if (term[1].is(Term::Kind::omitted) || !term[2].is(Term::Kind::omitted))
    reject(term.span, "rows are chosen as BEGIN:END, or by an array of indices");
  return Range{term[0].is(Term::Kind::omitted) ? 0 : evaluator.integer(term[0]),
               evaluator.integer(term[1])};
}

Invocation::Invocation(Session& session, const Term& call) : changes_(session.changes) {
  if (!call.is(Term::Kind::call)) reject(call.span, "expected a call, such as f(xs)");
  function = session.function(call);
  const Exprs& inputs = callable_of(function).spec().inputs;
  for (const Term& part : call.parts) {
    if (part.is(Term::Kind::assign)) {
      set_option(session, part[0], part[1], options);
    } else if (arguments.size() < inputs.size()) {
      arguments.push_back(Evaluator(session).array(part, inputs[arguments.size()].dtype()));
    } else {
      reject(part.span, call.text, " takes ", counted(inputs.size(), "argument"));
    }
  }
}

Value Invocation::run(bool solo) const {
  const auto results = solo ? function.solo(arguments, options) : function(arguments, options);
  const FunctionSpec& spec = callable_of(function).spec();
  if (!spec.updates.empty())
    changes_.push_back("a call of " + (spec.name.empty() ? "fn" : spec.name));
  return results.size() == 1 ? Value{results[0]} : list_of(results);
}

DryRunResult Invocation::dry_run(const DryRun& how) const {
  return callable_of(function).dry_run(arguments, options, how);
}

}  // namespace tutti::detail::prompt
