// The members of Team in which variables' values pass between the ranks: broadcast, all_gather,
// all_to_all, reduce and all_reduce. Each runs one command, which writes the new values to buffers
// that a Transaction has reserved.
#include <algorithm>
#include <numeric>

#include "compile/definition.hpp"
#include "master/team_state.hpp"
#include "master/variables/reader.hpp"
#include "master/variables/relocation.hpp"
#include "master/variables/transaction.hpp"

namespace tutti {

using namespace detail;

namespace {

// One variable's part in a collective.
struct CollectiveItem {
  StoredVariable* stored;
  Shape shape;                       // The result's.
  std::vector<std::size_t> bytes{};  // For a gather, how much each rank gives.
  // For a sum or product, what a rank gives if its value only repeats another rank's.
  std::optional<StoredVariable> identity{};
};

// Reduces or gathers each item, and makes the result the value of the ranks in [first, last).
void run_exchange(Runtime& runtime, const std::vector<CollectiveItem>& items, Reduce op, int first,
                  int last) {
  const int size = runtime.size();
  // If the ranks share memory, rank 0 writes the result once for all of them.
  const bool written_once = first == 0 && last == size && runtime.memory().traits.shared_by_team;
  Transaction transaction(runtime, items.size());
  for (int rank = 0; rank < size; ++rank) {
    auto& order = runtime.action<command::Collective>(rank);
    order.op = op;
    order.items.clear();
    for (const auto& [stored, shape, bytes, identity] : items) {
      const DType dtype = stored->variable().dtype();
      BufferHandle to;
      if (written_once) {
        if (rank == 0) to = transaction.reserve_shared(*stored, dtype, shape);
      } else if (rank >= first && rank < last) {
        to = transaction.reserve(*stored, rank, dtype, shape);
      } else if (!runtime.cluster().sees_all_ranks()) {
        // Between hosts the result passes through ranks that do not keep it, so they need room.
        to = transaction.spare(*stored, rank, byte_count(dtype, shape));
      }
      const StoredVariable& from =
          identity && !stored->counts_by_itself(rank) ? *identity : *stored;
      order.items.push_back({from.copies[rank].value.handle, to, dtype, bytes});
    }
  }
  for (const CollectiveItem& item : items) {
    transaction.declare(*item.stored, last == size
                                          ? Consistency{.identical = true}
                                          : item.stored->consistency.after_partial_write());
  }
  const auto describe = [&](const CollectiveItem& item) {
    return cat('\'', item.stored->name(), "' ", item.shape, " for ranks ", first, " to ", last - 1);
  };
  runtime.run([&] { return cat("makes the ", op, " of ", summary(items, describe)); });
  transaction.commit();
}

// A collective is over every worker's copy, so the variables of stages and experts first go to all.
void prepare_collective(VariableStore& store, const Variables& variables) {
  check_distinct(variables);
  std::vector<Relocation> moves;
  for (const Shared& variable : variables) {
    if (!store.storage(variable).owners.empty()) moves.push_back({variable, {}});
  }
  relocate(store, moves);
}

// Returns how many of its rows the rank `from` sends to each rank in an all_to_all.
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

// Returns a temporary variable like this one, with zeros for a sum or ones for a product.
StoredVariable identity_for(Runtime& runtime, const StoredVariable& like, Reduce op) {
  StoredVariable identity{like.node, Copies(runtime.cluster().topology())};
  Transaction transaction(runtime);
  const DType dtype = like.variable().dtype();
  const Shape& shape = like.copies[0].shape;
  transaction.broadcast(identity,
                        op == Reduce::sum ? zeros(dtype, shape) : ones<float>(shape).astype(dtype));
  transaction.commit();
  return identity;
}

// Gives the result to the first `receivers` ranks.
void reduce_into(VariableStore& store, const Variables& variables, Reduce op, int receivers) {
  prepare_collective(store, variables);
  if (!reduces(op))
    fail("variables reduce by avg, sum, prod, max or min, not ", op, "; see gather and broadcast");
  const bool accumulates = op == Reduce::sum || op == Reduce::prod;
  std::vector<CollectiveItem> items;
  for (const Shared& variable : variables) {
    if (op == Reduce::avg && !is_float(variable.dtype()))
      fail("cannot take the avg of ", cite(variable),
           ", which holds integers; name another Reduce");
    if (is_half(variable.dtype())) {
      fail("cannot take the ", op, " of ", cite(variable), ", which holds 16-bit ",
           "floats; use an f32 variable, or `combine` in a function");
    }
    if (accumulates && size_of(variable.dtype()) == 1) {
      fail("the ", op, " of ", cite(variable),
           " would be i64, which it cannot hold; use max or min, or an i64 variable");
    }
    StoredVariable& stored = store.storage(variable);
    for (int rank = 0; rank < std::ssize(stored.copies); ++rank) {
      if (stored.copy_for(rank).shape == stored.copies[0].shape) continue;
      fail("cannot reduce ", cite(variable), ": the workers' shapes ", stored.shapes(),
           " are not equal");
    }
    items.push_back({&stored, stored.copies[0].shape});
    if (accumulates && stored.consistency.repeats != 1)
      items.back().identity = identity_for(store.runtime(), stored, op);
  }
  run_exchange(store.runtime(), items, op, 0, receivers);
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

// A broadcast is a gather to which only rank 0 gives anything.
void Team::broadcast(const Variables& variables) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "broadcast");
  prepare_collective(team.store(), variables);
  std::vector<CollectiveItem> items;
  for (const Shared& variable : variables) {
    StoredVariable& stored = team.store().storage(variable);
    items.push_back({&stored, stored.copies[0].shape, std::vector<std::size_t>(size())});
    items.back().bytes[0] = stored.copy_for(0).value.size();
  }
  run_exchange(team.runtime(), items, Reduce::gather, 1, size());
}

void Team::all_gather(const Variables& variables) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "all_gather");
  prepare_collective(team.store(), variables);
  std::vector<CollectiveItem> items;
  for (const Shared& variable : variables) {
    StoredVariable& stored = team.store().storage(variable);
    items.push_back({&stored, stored.joined_shape(Join::concat)});
    check_fits(variable, variable.dtype(), items.back().shape);
    for (int rank = 0; rank < size(); ++rank)
      items.back().bytes.push_back(stored.counts_by_itself(rank) ? stored.copies[rank].value.size()
                                                                 : 0);
  }
  run_exchange(team.runtime(), items, Reduce::gather, 0, size());
}

void Team::all_to_all(const Shared& variable,
                      const std::vector<std::vector<std::int64_t>>& counts) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "all_to_all");
  prepare_collective(team.store(), {variable});
  StoredVariable& stored = team.store().storage(variable);
  const Shape joined = stored.joined_shape(Join::concat);
  if (stored.consistency.repeats != 1) {
    fail("the stages of a pipeline share each value of ", cite(variable),
         ", so an all_to_all would send its rows twice; gather it, and scatter the result");
  }
  if (!counts.empty() && std::ssize(counts) != size())
    fail("all_to_all takes one list of counts for each of the ", size(), " workers, not ",
         counts.size());
  const std::vector<Shape> before = stored.shapes();
  std::vector<Shape> sent;
  std::vector<Shape> after(size(), joined);
  for (Shape& shape : after) shape[0] = 0;
  for (int from = 0; from < size(); ++from) {
    sent.push_back(rows_sent(variable, before, counts, from));
    for (int to = 0; to < size(); ++to) after[to][0] += sent[from][to];
  }

  const std::size_t each = row_bytes(variable.dtype(), joined);
  Transaction transaction(team.runtime(), 1);
  transaction.declare(stored, {});
  std::vector<std::size_t> read(size());
  for (int to = 0; to < size(); ++to) {
    check_fits(variable, variable.dtype(), after[to]);
    const BufferHandle handle = transaction.reserve(stored, to, variable.dtype(), after[to]);
    std::size_t written = 0;
    for (int from = 0; from < size(); ++from) {
      const std::size_t bytes = sent[from][to] * each;
      transaction.send({from, stored.copies[from].value.handle, read[from]}, {to, handle, written},
                       bytes);
      read[from] += bytes;
      written += bytes;
    }
  }
  transaction.commit(cat("makes an all_to_all of '", variable.name(), '\''));
}

std::vector<Array> Team::reduce(const Variables& variables, Reduce op) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "reduce");
  reduce_into(team.store(), variables, op, 1);
  return read_copies(team.store(), variables, 0);
}

void Team::all_reduce(const Variables& variables, Reduce op) {
  const TeamLock team(state());
  const Tracer::Operation traced(team.runtime().tracer(), "all_reduce");
  reduce_into(team.store(), variables, op, size());
}

}  // namespace tutti
