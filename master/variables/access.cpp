// The members of Team that move values between the program and the variables: get, gather, set,
// broadcast of a value, and scatter. Those in which values pass between ranks are in
// collectives.cpp.
#include "compile/definition.hpp"
#include "master/team_state.hpp"
#include "master/variables/reader.hpp"
#include "master/variables/transaction.hpp"

namespace tutti {

using namespace detail;

namespace {

void check_rank(int rank, int size) {
  if (rank < 0 || rank >= size) fail("there is no rank ", rank, " in a team of ", size);
}

// Calls `write(transaction, variable, value)` for each pair, and commits.
template <class Write>
void write_each(const TeamLock& team, const Variables& variables, const std::vector<Array>& values,
                Write write) {
  check_distinct(variables);
  if (values.size() != variables.size())
    fail("got ", counted(values.size(), "value"), " for ", counted(variables.size(), "variable"));
  Transaction transaction(team.runtime());
  for (std::size_t i = 0; i < variables.size(); ++i) write(transaction, variables[i], values[i]);
  transaction.commit();
}

// Throws Error unless the variable can hold each share when `ranks` divide `count` rows of `value`.
void check_shares_fit(const Shared& variable, const Array& value, std::int64_t count, int ranks) {
  Shape part = value.shape();
  for (const int rank : {0, ranks - 1}) {  // These two have the most rows and the fewest.
    part[0] = share_of(count, ranks, rank).count;
    const Dims& dims = variable.dims();
    if (!dims.empty() && dims[0].fixed().value_or(part[0]) != part[0]) {
      fail("the variable ", cite(variable), " cannot hold a worker's ", counted(part[0], "row"),
           " of ", value.dtype(), value.shape(),
           "; to split a variable over the workers, declare `rows` as its first axis");
    }
    check_fits(variable, value.dtype(), part);
  }
}

}  // namespace

Array Team::get(Shared variable) { return get(Variables{std::move(variable)})[0]; }
Array Team::get(Shared variable, int rank) { return get(Variables{std::move(variable)}, rank)[0]; }
void Team::set(Shared variable, const Array& value, int rank) {
  set(Variables{std::move(variable)}, {value}, rank);
}
std::vector<Shape> Team::shapes(Shared variable) {
  return shapes(Variables{std::move(variable)})[0];
}
void Team::broadcast(Shared variable, const Array& value) {
  broadcast(Variables{std::move(variable)}, {value});
}
void Team::scatter(Shared variable, const Array& value, Selection batch) {
  scatter(Variables{std::move(variable)}, {value}, std::move(batch));
}
Array Team::gather(Shared variable, Join join) {
  return gather(Variables{std::move(variable)}, join)[0];
}

std::vector<Array> Team::get(const Variables& variables) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "get");
  return read_each(team.store(), variables,
                   [](VariableReader& reader, const StoredVariable& stored) {
                     return is_sliced(stored.variable()) ? reader.joined(stored, Join::concat)
                                                         : reader.copy_for(stored, 0);
                   });
}

std::vector<Array> Team::get(const Variables& variables, int rank) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "get");
  check_rank(rank, size());
  return read_copies(team.store(), variables, rank);
}

std::vector<Array> Team::gather(const Variables& variables, Join join) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "gather");
  return read_joined(team.store(), variables, join);
}

std::vector<std::vector<Shape>> Team::shapes(const Variables& variables) {
  const TeamLock team(state());
  std::vector<std::vector<Shape>> shapes;
  shapes.reserve(variables.size());
  for (const Shared& variable : variables) {
    const StoredVariable& stored = team.store().storage(variable);
    std::vector<Shape>& owned = shapes.emplace_back(stored.shapes());
    for (int rank = 0; rank < size(); ++rank) {
      if (!stored.is_owned_by(rank)) owned[rank] = {0};
    }
  }
  return shapes;
}

void Team::set(const Variables& variables, const std::vector<Array>& values, int rank) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "set");
  check_rank(rank, size());
  write_each(team, variables, values, [&](Transaction& writes, auto& variable, const Array& value) {
    check_fits(variable, value.dtype(), value.shape());
    writes.set(team.store().storage(variable), rank, value);
  });
}

void Team::broadcast(const Variables& variables, const std::vector<Array>& values) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "broadcast");
  write_each(team, variables, values, [&](Transaction& writes, auto& variable, const Array& value) {
    check_fits(variable, value.dtype(), value.shape());
    writes.broadcast(team.store().entry(variable), value);
  });
}

void Team::scatter(const Variables& variables, const std::vector<Array>& values, Selection batch) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "scatter");
  write_each(team, variables, values, [&](Transaction& writes, auto& variable, const Array& value) {
    if (value.shape().empty())
      fail("cannot scatter a scalar to ", cite(variable), ": it has no rows; broadcast it");
    const RowSelection chosen =
        pick(batch, value.shape()[0], [&] { return cat("scattered to ", cite(variable)); });
    check_shares_fit(variable, value, chosen.count, size());
    writes.scatter(team.store().entry(variable), value, chosen);
  });
}

void Team::scatter_shard(Shared variable, const Array& shard) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "scatter_shard");
  Cluster& cluster = team.runtime().cluster();
  StoredVariable& stored = team.store().storage(variable);
  const Shape& shape = shard.shape();
  if (shape.empty()) fail("cannot scatter a scalar to ", cite(variable), ": it has no rows");
  cluster.agree([&] {
    return cat("scatters its shard, with rows of ", shard.dtype(),
               Shape(shape.begin() + 1, shape.end()), ", to '", variable.name(), '\'');
  });
  const std::vector<std::int64_t> host_rows = cluster.gather(shape[0]);
  for (int each = 0; each < hosts(); ++each)
    check_shares_fit(variable, shard, host_rows[each], cluster.topology().ranks_on(each));
  Transaction transaction(team.runtime());
  transaction.scatter_shard(stored, shard, host_rows);
  transaction.commit();
}

}  // namespace tutti
