// The commands that change variables: `set`, and the collectives.
#include "repl/commands/commands.hpp"
#include "repl/commands/placement.hpp"
#include "repl/language/invocation.hpp"
#include "tutti/ops.hpp"

namespace tutti::detail::prompt {
namespace {

const Term& assignment_in(const Line& line) {
  const Term& item = line.items[0];
  if (!item.is(Term::Kind::assign)) reject(item.span, "expected VARIABLE = VALUE");
  return item;
}

Array spread(Evaluator& evaluator, const Array& value, const Shape& shape) {
  if (value.shape() == shape) return value;
  const LocationScope location(Origin{evaluator.session.source, "set"});
  return evaluator.array(Value{broadcast_to(constant(value), {shape.begin(), shape.end()})});
}

// Broadcasts a scalar to the variable's shape. The present value may have been lost, so it is read
// only if the variable's dims do not give that shape.
Array filling(Evaluator& evaluator, const Array& value, const Shared& variable, const Term& copy) {
  if (!value.shape().empty()) return value;
  const auto shape = fixed_shape(variable.dims());
  return spread(evaluator, value, shape ? *shape : evaluator.array(copy).shape());
}

// Returns a copy of `whole`, with `value` where the subscripts of `index` point.
Array with_part(Evaluator& evaluator, const Array& whole, const Term& index, const Array& value) {
  if (value.dtype() != whole.dtype())
    fail("the value is ", value.dtype(), ", not ", whole.dtype(), "; `cast` it");
  const Shape& shape = whole.shape();
  const Expr offsets = reshape(arange(whole.size()), {shape.begin(), shape.end()});
  const Array chosen = evaluator.array(evaluator.select({offsets}, index));
  const Array part = spread(evaluator, value, chosen.shape());
  Array result = whole.copy();
  const std::size_t size = size_of(whole.dtype());
  for (std::size_t from = 0; const std::int64_t to : chosen.values<std::int64_t>())
    copy_bytes(data_of(result) + to * size, data_of(part) + from++ * size, size);
  return result;
}

void scatter_rows(Session& session, const Line& line) {
  const Term& item = assignment_in(line);
  const Shared variable = session.variable(item[0]);
  const Selection batch = line.items.size() > 1
                              ? selection_of(session, setting_in(line.items[1], "batch"))
                              : Selection();
  session.team.scatter(variable, Evaluator(session).array(item[1], variable.dtype()), batch);
}

void exchange_rows(Session& session, const Line& line) {
  std::vector<std::vector<std::int64_t>> counts;
  if (line.items.size() > 1) {
    const Array table = Evaluator(session).array(line.items[1], DType::i64);
    if (table.shape().size() != 2 || !is_integer(table.dtype()) || table.size() == 0)
      reject(line.items[1].span, "expected whole numbers, in a list for each rank");
    for (std::int64_t rank = 0; rank < table.shape()[0]; ++rank) {
      const auto row = table.slice(rank, rank + 1).astype(DType::i64).values<std::int64_t>();
      counts.emplace_back(row.begin(), row.end());
    }
  }
  session.team.all_to_all(session.variable(line.items[0]), counts);
}

}  // namespace

void set_variable(Session& session, const Line& line) {
  const Term& item = assignment_in(line);
  const bool partly = item[0].is(Term::Kind::index);
  const Term& copy = partly ? item[0][0] : item[0];
  const bool one_rank = copy.is(Term::Kind::rank);
  const Shared variable = session.variable(one_rank ? copy[0] : copy);
  Evaluator evaluator(session);
  const int rank = one_rank ? evaluator.rank(copy[1]) : 0;
  const Array value = evaluator.array(item[1], variable.dtype());
  blame(item.span, [&] {
    if (partly && !one_rank && !differences_between_copies(session, variable).empty()) {
      for (const int owner : owners_of(session, variable)) {  // The rest may differ.
        const Array own = session.team.get(variable, owner);
        session.team.set(variable, with_part(evaluator, own, item[0], value), owner);
      }
      return;
    }
    const Array whole = partly ? with_part(evaluator, evaluator.array(copy), item[0], value)
                               : filling(evaluator, value, variable, copy);
    one_rank ? session.team.set(variable, whole, rank) : set_whole(session, {variable}, {whole});
  });
}

void run_collective(Session& session, const Line& line) {
  const std::string& name = line.command.text;
  if (name == "scatter") return scatter_rows(session, line);
  if (name == "all_to_all") return exchange_rows(session, line);
  const Term& last = line.items.back();
  const bool has_word = last.is(Term::Kind::by) && (name == "gather" || name.ends_with("reduce"));
  const auto variables = map_to_vector(line.items, [&](const Term& item) {
    return session.variable(has_word && &item == &last ? item[0] : item);
  });

  Team& team = session.team;
  const auto op = [&] { return has_word ? reduce_named(last[1]) : Reduce::avg; };
  if (name == "broadcast") return team.broadcast(variables);
  if (name == "all_gather") return team.all_gather(variables);
  if (name == "all_reduce") return team.all_reduce(variables, op());
  const auto join = [&] { return has_word ? join_named(last[1]) : Join::stack; };
  for (const Array& result :
       name == "reduce" ? team.reduce(variables, op()) : team.gather(variables, join())) {
    show(session, {result});
  }
}

}  // namespace tutti::detail::prompt
