#include "master/call/binding.hpp"

#include <algorithm>

#include "core/storage.hpp"

namespace tutti::detail {
namespace {

const char* kind_of(const Expr& source) {
  return node_of(source).as<op::Input>() ? "input" : "variable";
}

// Solves for the symbols in the dims of an input or variable, given its shape. An axis with several
// unknown symbols has to wait for other sources: then this returns false, or throws if it is the
// `last_try`.
bool bind_symbols(Extents& extents, const Expr& source, const Shape& shape, bool last_try) {
  bool complete = true;
  for (std::size_t axis = is_sliced(source) ? 1 : 0; axis < shape.size(); ++axis) {
    const Dim dim = source.dims()[axis];
    Dim known = factor_of(dim);
    std::vector<Symbol> unknown;
    for (const Symbol symbol : symbols_in(dim)) {
      extents.find(symbol) ? void(known = known * dim_of(symbol)) : unknown.push_back(symbol);
    }
    const std::int64_t factor = extents[known];
    if (unknown.size() > 1 || (!unknown.empty() && factor == 0)) {
      if (last_try)
        fail("the ", kind_of(source), ' ', cite(source), " does not settle each name in ", dim,
             "; give one an axis of its own");
      complete = false;
    } else if (!unknown.empty() && shape[axis] % factor == 0) {
      extents.set(unknown[0], shape[axis] / factor);
    } else if (!unknown.empty() || shape[axis] != factor) {
      fail("the ", kind_of(source), ' ', cite(source), " got the shape ", shape, ", but axis ",
           axis, " must be ", unknown.empty() ? "" : "a multiple of ", factor,
           known.fixed() ? "" : cat(", the value that `", known, "` has elsewhere in this call"));
    }
  }
  return complete;
}

void check_options(const Definition& function, const CallOptions& options, const Expr* sliced_input,
                   int team_size) {
  if (options.slices < 1) fail("`slices` must be at least 1, not ", options.slices);
  if (sliced_input == nullptr && !selects_all(options.batch)) {
    fail(
        "`batch` picks rows of sliced inputs, but the function has none; `local_batch` picks from "
        "variables");
  }
  if (options.local_batch.empty()) return;
  if (std::ranges::none_of(function.variables_read(), is_sliced)) {
    fail(
        "`local_batch` picks rows of sliced variables, but the function reads none; `batch` picks "
        "from inputs");
  }
  if (options.local_batch.size() != 1 && std::ssize(options.local_batch) != team_size) {
    fail("`local_batch` takes one selection for all workers or one for each of the ", team_size,
         ", not ", options.local_batch.size());
  }
  for (const auto& update : function.updates()) {
    const Shared& variable = function.variables()[update.variable];
    if (is_sliced(variable))
      fail("the function updates all rows of ", cite(variable),
           ", so it cannot take a `local_batch`");
  }
}

}  // namespace

// Returns the first sliced input, if any.
const Expr* Binding::bind_inputs(const Definition& function, const Arguments& arguments,
                                 const CallOptions& options) {
  const Exprs& declared = function.inputs();
  const auto& given = Access::list(arguments);
  if (given.size() != declared.size()) {
    std::vector<std::string> names;
    for (const Expr& input : declared) names.push_back(source_name(input));
    fail("got ", counted(given.size(), "argument"), " for the inputs ", names,
         given.size() < declared.size() ? cat("; ", cite(declared[given.size()]), " is missing")
                                        : "");
  }
  inputs.resize(declared.size());
  numbers_.resize(declared.size());
  const Expr* sliced = nullptr;
  std::int64_t length = 0;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const Expr& input = declared[i];
    if (const auto* number = std::get_if<Number>(&Access::value(given[i]))) {
      const auto held = represent(*number, input.dtype());
      if (!held || !input.dims().empty())
        fail("the input ", cite(input), " cannot take the number ", *number);
      if (numbers_[i].size() == 0) numbers_[i] = uninitialized(input.dtype(), {});
      store(input.dtype(), data_of(numbers_[i]), 0, *held);
      inputs[i] = numbers_[i];
      continue;
    }
    const Array& array = inputs[i] = std::get<Array>(Access::value(given[i]));
    if (array.dtype() != input.dtype() || array.shape().size() != input.dims().size()) {
      fail("the input ", cite(input), " got ", array.dtype(), array.shape(), "; ",
           array.dtype() != input.dtype() ? "convert it with astype"
                                          : "it needs as many axes as were declared");
    }
    if (!is_sliced(input)) continue;
    if (sliced != nullptr && array.shape()[0] != length) {
      fail("sliced inputs must have equally many rows, but ", cite(*sliced), " has ", length,
           " and ", cite(input), " has ", array.shape()[0]);
    }
    if (sliced == nullptr) sliced = &input;
    length = array.shape()[0];
  }
  if (sliced != nullptr)
    batch = pick(options.batch, length, [sliced] { return "of the input " + cite(*sliced); });
  return sliced;
}

void Binding::bind_rank(const Definition& function, const CallOptions& options, const Expr* sliced,
                        int rank) {
  OnRank& bound = ranks[rank];
  const auto read = function.variables_read();
  bound.extents.clear();
  for (const bool last_try : {false, true}) {
    bool complete = true;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      complete &= bind_symbols(bound.extents, function.inputs()[i], inputs[i].shape(), last_try);
    for (std::size_t i = 0; i < read.size(); ++i) {
      complete &=
          bind_symbols(bound.extents, read[i], variables[i]->copy_for(rank).shape, last_try);
    }
    if (complete) break;
  }

  // With nothing sliced, each worker is one micro-batch of weight 1.
  const int replica = mesh.replica_of(rank);
  std::int64_t& own = rows[replica];
  own = sliced != nullptr ? share_of(batch.count, mesh.replicas, replica).count : 1;
  static const Selection all;
  const auto& local = options.local_batch;
  const Selection& selection = local.empty() ? all : local[local.size() == 1 ? 0 : rank];
  for (std::size_t i = 0; i < read.size(); ++i) {
    const Shared& variable = read[i];
    if (!is_sliced(variable)) continue;
    bound.variable_rows = pick(selection, variables[i]->copy_for(rank).shape[0], [&variable, rank] {
      return cat("of ", cite(variable), " on rank ", rank);
    });
    if (sliced != nullptr && bound.variable_rows.count != own) {
      fail("everything sliced must give a worker equally many rows, but rank ", rank, " gets ", own,
           " of ", cite(*sliced), " and ", bound.variable_rows.count, " of ", cite(variable));
    }
    sliced = &variable;
    own = bound.variable_rows.count;
  }
  slices = sliced != nullptr ? options.slices : 1;
}

void Binding::bind(const Definition& function, BoundVariables stored, const Arguments& arguments,
                   const CallOptions& options, Mesh team) {
  variables = stored;
  mesh = team;
  const Expr* sliced_input = bind_inputs(function, arguments, options);
  // A solo call has a mesh of one, but takes a `local_batch` for the whole team.
  check_options(function, options, sliced_input,
                stored.empty() ? mesh.size() : static_cast<int>(stored[0]->copies.size()));
  rows.resize(mesh.replicas);
  ranks.resize(mesh.size());
  for (int rank = 0; rank < mesh.size(); ++rank) bind_rank(function, options, sliced_input, rank);
  bind_row_counts(function);
}

// Sets the symbols that count rows. `Symbol::rows` is the size of the rank's largest micro-batch.
void Binding::bind_row_counts(const Definition& function) {
  std::int64_t team_rows = 0;
  std::int64_t team_micro_batches = 0;
  std::int64_t at_once = 0;  // The rows in flight when each replica runs one micro-batch.
  for (const std::int64_t own : rows) {
    team_rows += own;
    team_micro_batches += std::min(own, slices);
    at_once += share_of(own, slices, 0).count;
  }
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const std::int64_t own = rows[mesh.replica_of(rank)];
    Extents& extents = ranks[rank].extents;
    extents.set(Symbol::rows, share_of(own, slices, 0).count);
    extents.set(Symbol::worker_rows, own);
    extents.set(Symbol::team_rows, team_rows);
    extents.set(Symbol::master_rows, rows[0]);
    extents.set(Symbol::worker_micro_batches, std::min(own, slices));
    extents.set(Symbol::team_micro_batches, team_micro_batches);
    extents.set(Symbol::replicas, mesh.replicas);
    extents.set(Symbol::replica, rank);
    for (const auto& [symbol, per_row] : function.routes())
      extents.set(symbol, extents[per_row * at_once]);
  }
}

void Binding::check(const Definition& function, const Requirements& requirements,
                    const CallOptions& options) const {
  if (requirements.some_rows && ranks[0].extents[Symbol::team_rows] == 0) {
    fail(*requirements.some_rows, ": the batch is empty, so it has no average, maximum or minimum");
  }
  if (requirements.one_slice && options.slices > 1) {
    fail(*requirements.one_slice,
         ": Reduce::none keeps one micro-batch's value, so `slices` must be 1, not ",
         options.slices);
  }
  for (const auto& [symbol, origin] : requirements.combined) {
    for (std::size_t rank = 1; rank < ranks.size(); ++rank) {
      if (ranks[rank].extents[symbol] == ranks[0].extents[symbol]) continue;
      fail(origin, ": the workers cannot combine values of different shapes: `", dim_of(symbol),
           "` is ", ranks[0].extents[symbol], " on rank 0 and ", ranks[rank].extents[symbol],
           " on rank ", rank);
    }
  }
  // With nothing sliced, a sum over the team counts each rank's copy of a variable once.
  const auto read = function.variables_read();
  for (std::size_t i = 0; requirements.distinct_copies && mesh.size() > 1 && i < read.size(); ++i) {
    const int repeats = variables[i]->consistency.repeats;
    if (repeats == 1 || repeats == mesh.stages) continue;
    if (std::ranges::any_of(function.inputs(), is_sliced) || std::ranges::any_of(read, is_sliced))
      return;
    fail(*requirements.distinct_copies, ": the stages of a pipeline share each value of ",
         cite(read[i]), ", which this would count once for each; use Team::reduce or all_reduce");
  }
}

void check_assumptions(const Requirements& requirements, Extents extents) {
  const std::int64_t micro_batches = extents[Symbol::worker_micro_batches];
  // An assumption about rows must hold for the smallest micro-batch.
  extents.set(Symbol::rows, micro_batches == 0 ? 0 : extents[Symbol::worker_rows] / micro_batches);
  for (const auto& [assumption, origin, operands] : requirements.checks) {
    if (micro_batches == 0 && rows_in(assumption.have) > 0 && !requirements.one_slice)
      continue;  // The op will not run.
    const std::int64_t have = extents[assumption.have];
    const std::int64_t need = extents[assumption.need];
    if (assumption.at_least ? have >= need : have == need) continue;
    const auto valued = [](Dim dim, std::int64_t value) {
      return dim.fixed() ? cat(value) : cat('`', dim, "` (", value, " in this call)");
    };
    fail(origin, ": for ", operands, ", ", valued(assumption.have, have), " must be ",
         assumption.at_least ? "at least " : "equal to ", valued(assumption.need, need));
  }
}

}  // namespace tutti::detail
