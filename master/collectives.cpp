// The collectives on a team's variables, in which values pass between the ranks.
#include <algorithm>
#include <numeric>

#include "compile/definition.hpp"
#include "master/holders.hpp"
#include "master/transfer.hpp"
#include "master/variables.hpp"

namespace tutti {

using namespace detail;

namespace {

// One variable's part in a collective. Its new value goes to the ranks in [first, last).
struct Exchanged {
  Stored* stored;
  DType dtype;
  Shape shape;
  std::vector<std::size_t> bytes;  // What each rank gives, if it gathers.
  int first, last;
  std::shared_ptr<Stored> neutral{};  // What a rank gives if another's copy stands for its own.
};

// On the CPU a value that all ranks get is written once, for rank 0, and the others share its
// buffer.
bool is_written_once(TeamState& team, const Exchanged& variable) {
  return variable.first == 0 && variable.last == team.size && team.crew().on_cpu() &&
         !team.hosts().several();
}

// Where a rank's new value goes; nowhere if it is sent none.
BufferHandle room_for(TeamState& team, const Exchanged& variable, int rank) {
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
      const bool repeats = variable.neutral && !counts_by_itself(*variable.stored, rank);
      const Stored& source = repeats ? *variable.neutral : *variable.stored;
      order.items.push_back({source.copies[rank].value.handle, room_for(team, variable, rank),
                             variable.dtype, variable.bytes});
    }
  }
  team.run([&] {
    std::vector<std::string> names;
    names.reserve(variables.size());
    for (const auto& [stored, dtype, shape, bytes, first, last, neutral] : variables)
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
    Stored& stored = *variable.stored;
    stored.identical = variable.last == team.size;
    if (stored.repeats != 1) stored.repeats = stored.identical ? 1 : Stored::entangled;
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

// On every rank, a value like the variable's that changes no sum or no product.
std::shared_ptr<Stored> neutral_for(TeamState& team, const Stored& like, DType dtype, Reduce op) {
  auto neutral = std::make_shared<Stored>(like.name, std::vector<Stored::Copy>(team.size));
  const Shape& shape = like.copies[0].shape;
  Writes writes(team);
  writes.broadcast(*neutral,
                   op == Reduce::sum ? zeros(dtype, shape) : ones<float>(shape).astype(dtype));
  writes.commit();
  return neutral;
}

void reduce_into(TeamState& team, const Variables& variables, Reduce op, int receivers) {
  prepare_collective(team, variables);
  if (!reduces(op))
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
    if ((op == Reduce::sum || op == Reduce::prod) && stored.repeats != 1)
      list.back().neutral = neutral_for(team, stored, dtype, op);
  }
  exchange(team, list, op);
}

}  // namespace

void Team::broadcast(Shared variable) { broadcast(Variables{std::move(variable)}); }
void Team::all_gather(Shared variable) { all_gather(Variables{std::move(variable)}); }
Array Team::reduce(Shared variable, Reduce op) {
  return reduce(Variables{std::move(variable)}, op)[0];
}
void Team::all_reduce(Shared variable, Reduce op) {
  all_reduce(Variables{std::move(variable)}, op);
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
    for (int rank = 0; const Stored::Copy& copy : entry.stored->copies)
      entry.bytes.push_back(counts_by_itself(*entry.stored, rank++) ? copy.value.size() : 0);
  }
  exchange(team, list, Reduce::gather);
}

void Team::all_to_all(const Shared& variable,
                      const std::vector<std::vector<std::int64_t>>& counts) {
  TeamState& team = state();
  const TeamState::Turn turn(team);
  prepare_collective(team, {variable});
  const Shape joined = joined_shape(team, variable, Join::concat);
  if (team.stored(variable).repeats != 1) {
    fail("the stages of a pipeline share each value of ", cite(variable),
         ", so an all_to_all would send its rows twice; gather it, and scatter the result");
  }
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
    const BufferHandle handle = spare_of(team, stored, to, after[to][0] * each);
    std::size_t written = 0;
    for (int from = 0; from < team.size; ++from) {
      const std::size_t bytes = sent[from][to] * each;
      shipment.add({from, stored.copies[from].value.handle, read[from]}, {to, handle, written},
                   bytes);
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
  return read_copies(team, variables, 0);
}

void Team::all_reduce(const Variables& variables, Reduce op) {
  const TeamState::Turn turn(state());
  reduce_into(state(), variables, op, state().size);
}

}  // namespace tutti
