// The commands that give names to values, inputs, variables and functions, and `drop`.
#include "repl/commands/commands.hpp"
#include "repl/language/ops.hpp"

namespace tutti::detail::prompt {
namespace {

void require_kind(const Term& term, Term::Kind kind, const char* form) {
  if (!term.is(kind)) reject(term.span, "expected ", form);
}

// Evaluates whatever needs no input and no variable, so that its random numbers are drawn once.
Value settled(Session& session, const Value& value) {
  if (const auto* expr = value.as<Expr>())
    return is_closed(*expr) ? Value{session.compute(*expr)} : value;
  const auto* list = value.as<Value::List>();
  if (list == nullptr) return value;
  return {map_to_vector(*list, [&](const Value& item) { return settled(session, item); })};
}

// If the variable's type gives its whole shape, a single number fills it.
Array initial_value(Evaluator& evaluator, const Term& term, const std::optional<Type>& type) {
  const Value value = evaluator.value(term);
  if (!type) return evaluator.array(value);
  if (value.as<Number>() != nullptr && fixed_shape(type->dims)) {
    return evaluator.array(Value{broadcast_to(Evaluator::expr(value, type->dtype), type->dims)});
  }
  Array array = evaluator.array(value, type->dtype);
  if (array.dtype() != type->dtype)
    reject(term.span, "this is ", array.dtype(), ", not ", type->dtype, "; `cast` it");
  return array;
}

void add_item(Evaluator& evaluator, const Term& item, FunctionSpec& spec) {
  const bool local = item.is(Term::Kind::local);
  const Term& term = local ? item[0] : item;
  if (local) require_kind(term, Term::Kind::update, "an update, such as `local w := w + 1`");
  if (term.is(Term::Kind::assign) && term[0].text == "minibatch")
    return spec.minibatch.push_back(evaluator.expr(term[1]));
  if (term.is(Term::Kind::assign)) reject(term.head, "an update is written with :=");
  if (term.is(Term::Kind::update)) {
    const Shared variable = evaluator.session.variable(term[0]);
    spec.updates.push_back(
        {variable, evaluator.expr(term[1], variable.dtype()), local ? Scope::worker : Scope::team});
  } else if (term.is(Term::Kind::by)) {
    spec.outputs.emplace_back(evaluator.expr(term[0]), reduce_named(term[1]));
  } else {
    spec.outputs.emplace_back(evaluator.expr(term));
  }
}

void require_assignable(const Session& session, const Term& target) {
  if (!target.is(Term::Kind::name))
    reject(target.span, "only a name can be assigned; `set` changes a variable, or a part of one");
  session.require_new(target.text, target.span);
}

}  // namespace

void unpack(Session& session, std::span<const Term> names, std::span<const Term> rest) {
  std::vector<Term> targets(names.begin(), names.end());
  targets.push_back(rest[0][0]);
  for (const Term& target : targets) require_assignable(session, target);
  Evaluator evaluator(session);
  Value::List values{evaluator.value(rest[0][1])};
  for (const Term& item : rest.subspan(1)) values.push_back(evaluator.value(item));
  if (const auto* list = values[0].as<Value::List>(); list != nullptr && values.size() == 1)
    values = Value::List(*list);
  const Span right{rest[0][1].span.begin, rest.back().span.end};
  if (values.size() != targets.size())
    reject(right, "this is ", counted(values.size(), "value"), " for ", targets.size(), " names");
  for (Value& value : values) value = blame(right, [&] { return settled(session, value); });
  for (std::size_t i = 0; i < targets.size(); ++i)
    session.prompt_state->values.insert_or_assign(targets[i].text, values[i]);
}

void assign(Session& session, const Term& assignment) {
  const Term& target = assignment[0];
  require_assignable(session, target);
  const Value value = Evaluator(session).value(assignment[1]);
  session.prompt_state->values[target.text] =
      blame(assignment[1].span, [&] { return settled(session, value); });
  session.changes.push_back("the value of " + target.text);
}

void declare_inputs(Session& session, const Line& line) {
  for (const Term& item : line.items) {
    require_kind(item, Term::Kind::typed, "a name and a type, such as x: f32[rows, 3]");
    const std::string& name = name_in(item[0]);
    session.require_new(name, item[0].span);
    const Type type = Evaluator(session).type(item[1]);
    const LocationScope location(Origin{session.source, "input"});
    session.prompt_state->values[name] = {blame(item.span, [&] { return input(name, type); })};
  }
}

void declare_variables(Session& session, const Line& line) {
  Evaluator evaluator(session);
  for (const Term& item : line.items) {
    require_kind(item, Term::Kind::assign, "a name and a value, such as w = zeros([3])");
    const bool typed = item[0].is(Term::Kind::typed);
    const Term& target = typed ? item[0][0] : item[0];
    const std::string& name = name_in(target);
    session.require_new(name, target.span);
    const auto type = typed ? std::optional(evaluator.type(item[0][1])) : std::nullopt;
    blame(item[1].span, [&] {
      const Array initial = initial_value(evaluator, item[1], type);
      const LocationScope location(Origin{session.source, "var"});
      const Shared variable = type ? shared(name, initial, type->dims) : shared(name, initial);
      session.team.shapes(variable);  // Gives it storage.
      session.prompt_state->variables.emplace(name, variable);
    });
    session.prompt_state->values.erase(name);
    session.changes.push_back("the variable " + name);
  }
}

void define_function(Session& session, const Line& line) {
  const Term& first = line.items[0];
  require_kind(first, Term::Kind::assign, "a definition, such as f(x) = sum(x)");
  const Term& head = first[0];
  if (!head.is(Term::Kind::call) || head.head.begin != head.span.begin || head.text == "-")
    reject(head.span, "expected a name and its inputs, such as f(x, y)");
  if (!session.prompt_state->functions.contains(head.text))
    session.require_new(head.text, head.head);
  if (find_op(head.text) != nullptr)
    reject(head.head, "'", head.text, "' is an op; choose another name");

  Evaluator evaluator(session, true);
  FunctionSpec spec{.name = head.text};
  for (const Term& part : head.parts) {
    const auto found = session.find_value(name_in(part));
    const auto* input = found ? found->as<Expr>() : nullptr;
    if (input == nullptr || node_of(*input).as<op::Input>() == nullptr) {
      reject(part.span, "'", part.text, "' is not an input; declare it, as in `input ",
             typed_form(part.text), ": f32[rows, 3]`");
    }
    spec.inputs.push_back(*input);
  }
  add_item(evaluator, first[1], spec);
  for (const Term& item : std::span(line.items).subspan(1)) add_item(evaluator, item, spec);
  session.prompt_state->functions.insert_or_assign(head.text, session.define(spec));
}

void drop_names(Session& session, const Line& line) {
  PromptState& prompt_state = *session.prompt_state;
  for (const Term& item : line.items) {
    const std::string& name = name_in(item);
    if (prompt_state.values.erase(name) + prompt_state.variables.erase(name) +
            prompt_state.functions.erase(name) ==
        0)
      reject(item.span, "nothing named '", name, "' was defined at the prompt");
    if (session.find_variable(name)) std::cout << name << " stays until nothing uses it\n";
  }
}

}  // namespace tutti::detail::prompt
