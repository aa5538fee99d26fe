// Team's operations on shared variables.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "compile/definition.hpp"
#include "master/holders.hpp"
#include "master/transfer.hpp"

namespace tutti {

using namespace detail;

namespace {

using Variables = std::vector<Shared>;

void check_rank(const TeamState& team, int rank) {
  if (rank < 0 || rank >= team.size) fail("there is no rank ", rank, " in a team of ", team.size);
}

void check_distinct(const Variables& variables) {
  std::unordered_set<const Node*> seen;
  for (const Shared& variable : variables) {
    require_variable(variable);
    if (!seen.insert(&node_of(variable)).second)
      fail("the variable ", cite(variable), " is listed twice");
  }
}

void check_values(const Variables& variables, const std::vector<Array>& values) {
  check_distinct(variables);
  if (values.size() != variables.size()) {
    fail("got ", counted(values.size(), "value"), " for ", counted(variables.size(), "variable"));
  }
}

std::vector<Shape> shapes_of(TeamState& team, const Shared& variable) {
  Stored& stored = team.stored(variable);
  std::vector<Shape> shapes;
  shapes.reserve(team.size);
  for (int rank = 0; rank < team.size; ++rank)
    shapes.push_back(present(stored, variable, rank).shape);
  return shapes;
}

Shape joined_shape(TeamState& team, const Shared& variable, Join join) {
  const std::vector<Shape> shapes = shapes_of(team, variable);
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

Array read_one(TeamState& team, Reads& reads, const Shared& variable, int rank) {
  Array value =
      uninitialized(variable.dtype(), present(team.stored(variable), variable, rank).shape);
  reads.add(variable, rank, data_of(value));
  return value;
}

Array read_joined(TeamState& team, Reads& reads, const Shared& variable, Join join) {
  Array value = uninitialized(variable.dtype(), joined_shape(team, variable, join));
  std::byte* to = data_of(value);
  for (int rank = 0; rank < team.size; ++rank) {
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

// One variable's part in a collective. Its new value goes to the ranks in [first, last).
struct Exchanged {
  Stored* stored;
  DType dtype;
  Shape shape;
  std::vector<std::size_t> bytes;  // What each rank gives, if it gathers.
  int first, last;
};

// On the CPU a value that all ranks get is written once, for rank 0, and the others share its slab.
bool is_written_once(TeamState& team, const Exchanged& variable) {
  return variable.first == 0 && variable.last == team.size && team.crew().on_host() &&
         !team.hosts().several();
}

// Where a rank's new value goes; nowhere if it is sent none.
Slab room_for(TeamState& team, const Exchanged& variable, int rank) {
  Stored& stored = *variable.stored;
  if (is_written_once(team, variable)) {
    if (rank != 0) return {};
    for (Stored::Copy& other : std::span(stored.copies).subspan(1))
      other.spare = {};  // May be 0's.
  }
  // Across hosts, results pass through the ranks that do not keep them.
  if ((rank < variable.first || rank >= variable.last) && !team.hosts().several()) return {};
  return spare_of(team, stored, rank, byte_count(variable.dtype, variable.shape));
}

void exchange(TeamState& team, const std::vector<Exchanged>& variables, Reduce op) {
  for (int rank = 0; rank < team.size; ++rank) {
    auto& order = team.action<command::Exchange>(rank);
    order.op = op;
    order.items.clear();
    for (const Exchanged& variable : variables) {
      order.items.push_back({variable.stored->copies[rank].value.slab,
                             room_for(team, variable, rank), variable.dtype, variable.bytes});
    }
  }
  team.run([&] {
    std::vector<std::string> names;
    names.reserve(variables.size());
    for (const auto& [stored, dtype, shape, bytes, first, last] : variables)
      names.push_back(cat('\'', stored->name, "' ", shape, " for ranks ", first, " to ", last - 1));
    return cat("makes the ", op, " of ", summary(names));
  });
  for (const Exchanged& variable : variables) {
    for (int rank = variable.first; rank < variable.last; ++rank) {
      Stored::Copy& copy = variable.stored->copies[rank];
      if (rank != 0 && is_written_once(team, variable))
        copy.spare = variable.stored->copies[0].value;
      std::swap(copy.value, copy.spare);
      copy.shape = variable.shape;
    }
    variable.stored->identical = variable.last == team.size;
  }
}

// A collective is over every worker's copy, so those of stages and experts go to all for it.
void prepare_collective(TeamState& team, const Variables& variables) {
  check_distinct(variables);
  std::vector<Relocation> moves;
  for (const Shared& variable : variables) {
    if (!team.stored(variable).holders.empty()) moves.push_back({variable, {}});
  }
  relocate(team, moves);
}

// How many rows of `shapes[from]` go to each rank.
std::vector<std::int64_t> rows_sent(const Shared& variable, const std::vector<Shape>& shapes,
                                    const std::vector<std::vector<std::int64_t>>& counts,
                                    int from) {
  const std::int64_t rows = shapes[from][0];
  const auto ranks = std::ssize(shapes);
  std::vector<std::int64_t> sent = counts.empty() ? Shape() : counts[from];
  for (int to = 0; counts.empty() && to < ranks; ++to)
    sent.push_back(share_of(rows, ranks, to).count);
  const auto fits = [&](std::int64_t count) { return count >= 0 && count <= rows; };
  if (std::ssize(sent) != ranks || !std::ranges::all_of(sent, fits) ||
      std::reduce(sent.begin(), sent.end()) != rows) {
    fail("rank ", from, " has ", counted(rows, "row"), " of ", cite(variable), ", so it needs ",
         counted(ranks, "count"), " that add up to that, not ", sent);
  }
  return sent;
}

void reduce_into(TeamState& team, const Variables& variables, Reduce op, int receivers) {
  prepare_collective(team, variables);
  if (!folds(op))
    fail("variables reduce by avg, sum, prod, max or min, not ", op, "; see gather and broadcast");
  std::vector<Exchanged> list;
  for (const Shared& variable : variables) {
    const DType dtype = variable.dtype();
    if (op == Reduce::avg && !is_float(dtype))
      fail("cannot take the avg of ", cite(variable),
           ", which holds integers; name another Reduce");
    if ((op == Reduce::sum || op == Reduce::prod) && size_of(dtype) == 1) {
      fail("the ", op, " of ", cite(variable),
           " would be i64, which it cannot hold; use max or min, or an i64 variable");
    }
    Stored& stored = team.stored(variable);
    for (int rank = 0; rank < team.size; ++rank) {
      if (present(stored, variable, rank).shape == stored.copies[0].shape) continue;
      fail("cannot reduce ", cite(variable), ": the workers' shapes ", shapes_of(team, variable),
           " are not equal");
    }
    list.push_back({&stored, dtype, stored.copies[0].shape, {}, 0, receivers});
  }
  exchange(team, list, op);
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
void Team::broadcast(Shared variable) { broadcast(Variables{std::move(variable)}); }
void Team::broadcast(Shared variable, const Array& value) {
  broadcast(Variables{std::move(variable)}, {value});
}
void Team::scatter(Shared variable, const Array& value, Selection batch) {
  scatter(Variables{std::move(variable)}, {value}, std::move(batch));
}
Array Team::gather(Shared variable, Join join) {
  return gather(Variables{std::move(variable)}, join)[0];
}
void Team::all_gather(Shared variable) { all_gather(Variables{std::move(variable)}); }
Array Team::reduce(Shared variable, Reduce op) {
  return reduce(Variables{std::move(variable)}, op)[0];
}
void Team::all_reduce(Shared variable, Reduce op) {
  all_reduce(Variables{std::move(variable)}, op);
}

std::vector<Array> Team::get(const Variables& variables) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return is_sliced(variable) ? read_joined(team, reads, variable, Join::concat)
                               : read_one(team, reads, variable, 0);
  });
}

std::vector<Array> Team::get(const Variables& variables, int rank) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  check_rank(team, rank);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return read_one(team, reads, variable, rank);
  });
}

std::vector<Array> Team::gather(const Variables& variables, Join join) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return read_joined(team, reads, variable, join);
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

void Team::broadcast(const Variables& variables) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  prepare_collective(team, variables);
  std::vector<Exchanged> list;
  for (const Shared& variable : variables) {
    Stored& stored = team.stored(variable);
    std::vector<std::size_t> bytes(team.size);
    bytes[0] = present(stored, variable, 0).value.size();
    list.push_back(
        {&stored, variable.dtype(), stored.copies[0].shape, std::move(bytes), 1, team.size});
  }
  exchange(team, list, Reduce::gather);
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
    const int ranks = team.hosts().roster().ranks_on(host);
    for (const int rank : {0, ranks - 1}) {
      part[0] = share_of(rows[host], ranks, rank).count;
      check_fits(variable, shard.dtype(), part);
    }
  }
  Writes writes(team);
  writes.scatter_shard(stored, shard, rows);
  writes.commit();
}

void Team::all_gather(const Variables& variables) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  prepare_collective(team, variables);
  std::vector<Exchanged> list;
  for (const Shared& variable : variables) {
    Exchanged& entry = list.emplace_back(Exchanged{&team.stored(variable),
                                                   variable.dtype(),
                                                   joined_shape(team, variable, Join::concat),
                                                   {},
                                                   0,
                                                   team.size});
    check_fits(variable, entry.dtype, entry.shape);
    for (const Stored::Copy& copy : entry.stored->copies) entry.bytes.push_back(copy.value.size());
  }
  exchange(team, list, Reduce::gather);
}

void Team::all_to_all(Shared variable, const std::vector<std::vector<std::int64_t>>& counts) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  prepare_collective(team, {variable});
  const Shape joined = joined_shape(team, variable, Join::concat);
  if (!counts.empty() && std::ssize(counts) != team.size)
    fail("all_to_all takes one list of counts for each of the ", team.size, " workers, not ",
         counts.size());
  const std::vector<Shape> before = shapes_of(team, variable);
  std::vector<Shape> sent;
  std::vector<Shape> after(team.size, joined);
  for (Shape& shape : after) shape[0] = 0;
  for (int from = 0; from < team.size; ++from) {
    sent.push_back(rows_sent(variable, before, counts, from));
    for (int to = 0; to < team.size; ++to) after[to][0] += sent[from][to];
  }

  Stored& stored = team.stored(variable);
  const std::size_t each = row_bytes(variable.dtype(), joined);
  Shipment shipment(team);
  std::vector<std::size_t> read(team.size);
  for (int to = 0; to < team.size; ++to) {
    check_fits(variable, variable.dtype(), after[to]);
    const Slab slab = spare_of(team, stored, to, after[to][0] * each);
    std::size_t written = 0;
    for (int from = 0; from < team.size; ++from) {
      const std::size_t bytes = sent[from][to] * each;
      shipment.add({from, stored.copies[from].value.slab, read[from]}, {to, slab, written}, bytes);
      read[from] += bytes;
      written += bytes;
    }
  }
  shipment.run(cat("makes an all_to_all of '", variable.name(), '\''));
  for (int rank = 0; rank < team.size; ++rank) {
    std::swap(stored.copies[rank].value, stored.copies[rank].spare);
    stored.copies[rank].shape = std::move(after[rank]);
  }
  stored.identical = false;
}

std::vector<Array> Team::reduce(const Variables& variables, Reduce op) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  reduce_into(team, variables, op, 1);
  return read_each(team, variables, [&](Reads& reads, const Shared& variable) {
    return read_one(team, reads, variable, 0);
  });
}

void Team::all_reduce(const Variables& variables, Reduce op) {
  const TeamState::Turn turn(state());
  reduce_into(state(), variables, op, state().size);
}

}  // namespace tutti
