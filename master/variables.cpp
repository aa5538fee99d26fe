// Reading and writing a team's variables from the master.
#include "master/variables.hpp"

#include <algorithm>
#include <unordered_set>

#include "compile/definition.hpp"
#include "master/transfer.hpp"

namespace tutti {

using namespace detail;

namespace {

void check_rank(const TeamState& team, int rank) {
  if (rank < 0 || rank >= team.size) fail("there is no rank ", rank, " in a team of ", team.size);
}

void check_values(const Variables& variables, const std::vector<Array>& values) {
  check_distinct(variables);
  if (values.size() != variables.size()) {
    fail("got ", counted(values.size(), "value"), " for ", counted(variables.size(), "variable"));
  }
}

Array read_one(TeamState& team, Reads& reads, const Shared& variable, int rank) {
  Array value =
      uninitialized(variable.dtype(), present(team.stored(variable), variable, rank).shape);
  reads.add(variable, rank, data_of(value));
  return value;
}

Array join_copies(TeamState& team, Reads& reads, const Shared& variable, Join join) {
  Array value = uninitialized(variable.dtype(), joined_shape(team, variable, join));
  std::byte* to = data_of(value);
  for (int rank = 0; rank < team.size; ++rank) {
    if (join == Join::concat && !counts_by_itself(team.stored(variable), rank)) continue;
    reads.add(variable, rank, to);
    to += present(team.stored(variable), variable, rank).value.size();
  }
  return value;
}

template <class Read>
std::vector<Array> read_each(TeamState& team, const Variables& variables, Read read) {
  Reads reads(team);
  std::vector<Array> values;
  values.reserve(variables.size());
  for (const Shared& variable : variables) values.push_back(read(reads, variable));
  reads.finish();
  return values;
}

}  // namespace

void detail::check_distinct(const Variables& variables) {
  std::unordered_set<const Node*> seen;
  for (const Shared& variable : variables) {
    require_variable(variable);
    if (!seen.insert(&node_of(variable)).second)
      fail("the variable ", cite(variable), " is listed twice");
  }
}

std::vector<Shape> detail::shapes_of(TeamState& team, const Shared& variable) {
  Stored& stored = team.stored(variable);
  std::vector<Shape> shapes;
  shapes.reserve(team.size);
  for (int rank = 0; rank < team.size; ++rank)
    shapes.push_back(present(stored, variable, rank).shape);
  return shapes;
}

Shape detail::joined_shape(TeamState& team, const Shared& variable, Join join) {
  std::vector<Shape> shapes;
  for (int rank = 0; Shape & shape : shapes_of(team, variable)) {
    if (join == Join::stack || counts_by_itself(team.stored(variable), rank++))
      shapes.push_back(std::move(shape));
  }
  Shape joined = shapes[0];
  const int uneven_axes = join == Join::concat ? 1 : 0;
  if (std::ssize(joined) < uneven_axes)
    fail("the variable ", cite(variable), " has no axis to join along; stack it");
  for (const Shape& shape : std::span(shapes).subspan(1)) {
    if (!std::equal(shape.begin() + uneven_axes, shape.end(), joined.begin() + uneven_axes)) {
      fail(
          "the workers' values of ", cite(variable), " have the shapes ", shapes,
          ", which must be equal",
          join == Join::concat ? " but for the first axis" : "; Join::concat takes uneven lengths");
    }
    if (join == Join::concat) joined[0] += shape[0];
  }
  if (join == Join::stack) joined.insert(joined.begin(), team.size);
  return joined;
}

std::vector<Array> detail::read_copies(TeamState& team, const Variables& variables, int rank) {
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return read_one(team, reads, variable, rank);
  });
}

Array detail::read_joined(TeamState& team, const Shared& variable, Join join) {
  Reads reads(team);
  Array value = join_copies(team, reads, variable, join);
  reads.finish();
  return value;
}

bool detail::counts_by_itself(const Stored& stored, int rank) {
  if (stored.repeats != Stored::entangled) return rank % stored.repeats == 0;
  fail("the copies of '", stored.name,
       "' mix values of single workers with values that the stages ",
       "of a pipeline share, so some would count twice; reduce and reset it before it passes ",
       "between a function with stages and one without");
}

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
  TeamState& team = state();
  const TeamState::Turn turn(team);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return is_sliced(variable) ? join_copies(team, reads, variable, Join::concat)
                               : read_one(team, reads, variable, 0);
  });
}

std::vector<Array> Team::get(const Variables& variables, int rank) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  check_rank(team, rank);
  return read_copies(team, variables, rank);
}

std::vector<Array> Team::gather(const Variables& variables, Join join) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return join_copies(team, reads, variable, join);
  });
}

std::vector<std::vector<Shape>> Team::shapes(const Variables& variables) {
  const TeamState::Turn turn(state());
  std::vector<std::vector<Shape>> shapes;
  shapes.reserve(variables.size());
  for (const Shared& variable : variables) {
    std::vector<Shape>& held = shapes.emplace_back(shapes_of(state(), variable));
    for (int rank = 0; rank < state().size; ++rank) {
      if (!state().stored(variable).is_held_by(rank)) held[rank] = {0};
    }
  }
  return shapes;
}

void Team::set(const Variables& variables, const std::vector<Array>& values, int rank) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  check_rank(team, rank);
  check_values(variables, values);
  Writes writes(team);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    check_fits(variables[i], values[i].dtype(), values[i].shape());
    writes.set(team.stored(variables[i]), rank, values[i]);
  }
  writes.commit();
}

void Team::broadcast(const Variables& variables, const std::vector<Array>& values) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  check_values(variables, values);
  Writes writes(team);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    check_fits(variables[i], values[i].dtype(), values[i].shape());
    writes.broadcast(team.stored(variables[i]), values[i]);
  }
  writes.commit();
}

void Team::scatter(const Variables& variables, const std::vector<Array>& values, Selection batch) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  check_values(variables, values);
  Writes writes(team);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    Shape part = values[i].shape();
    if (part.empty())
      fail("cannot scatter a scalar to ", cite(variables[i]), ": it has no rows; broadcast it");
    const Picked rows =
        pick(batch, part[0], [&] { return cat("scattered to ", cite(variables[i])); });
    for (const int rank : {0, team.size - 1}) {  // These two have the most rows and the fewest.
      part[0] = share_of(rows.count, team.size, rank).count;
      check_fits(variables[i], values[i].dtype(), part);
    }
    writes.scatter(team.stored(variables[i]), values[i], rows);
  }
  writes.commit();
}

void Team::scatter_shard(Shared variable, const Array& shard) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  Stored& stored = team.stored(variable);
  Shape part = shard.shape();
  if (part.empty()) fail("cannot scatter a scalar to ", cite(variable), ": it has no rows");
  team.hosts().agree([&] {
    return cat("scatters its shard, with rows of ", shard.dtype(),
               Shape(part.begin() + 1, part.end()), ", to '", variable.name(), '\'');
  });
  const std::vector<std::int64_t> rows = team.hosts().gather(part[0]);
  for (int host = 0; host < team.host_count; ++host) {
    const int ranks = team.hosts().topology().ranks_on(host);
    for (const int rank : {0, ranks - 1}) {
      part[0] = share_of(rows[host], ranks, rank).count;
      check_fits(variable, shard.dtype(), part);
    }
  }
  Writes writes(team);
  writes.scatter_shard(stored, shard, rows);
  writes.commit();
}

}  // namespace tutti
