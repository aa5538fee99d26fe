#include "master/call/binding.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/storage.hpp"

namespace tutti::detail {
namespace {

const char* kind_of(const Expr& source) {
  return node_of(source).as<op::Input>() ? "input" : "variable";
}

// Solves for the symbols in the dims of an input or variable, given its shape. An axis settles a
// symbol if that is its only unknown one, and the axis grows in proportion to it, as `2 * n + 1`
// does. Any other has to wait for other sources: then this returns false, or throws if it is the
// `last_try`.
bool bind_symbols(Extents& extents, const Expr& source, const Shape& shape, bool last_try) {
  bool complete = true;
  for (std::size_t axis = is_sliced(source) ? 1 : 0; axis < shape.size(); ++axis) {
    const Dim dim = source.dims()[axis];
    const auto mismatch = [&](const auto&... rule) {
      fail("the ", kind_of(source), ' ', cite(source), " got the shape ", shape, ", but axis ",
           axis, " must be ", rule...);
    };
    const auto origin_of = [](Dim known) {
      return known.fixed() ? "" : cat(", the value that `", known, "` has elsewhere in this call");
    };
    std::vector<Symbol> unknown = symbols_in(dim);
    std::erase_if(unknown, [&](Symbol symbol) { return extents.find(symbol).has_value(); });
    if (unknown.empty()) {
      if (shape[axis] != extents[dim]) mismatch(extents[dim], origin_of(dim));
      continue;
    }
    const auto line = unknown.size() == 1 ? as_linear(dim, unknown[0]) : std::nullopt;
    const std::int64_t slope = line ? extents[line->slope] : 0;
    if (slope == 0) {
      if (last_try)
        fail("the ", kind_of(source), ' ', cite(source), " does not settle each name in ", dim,
             "; give one an axis of its own");
      complete = false;
      continue;
    }
    const std::int64_t offset = extents[line->offset];
    const std::int64_t rest = extents[shape[axis] - Dim(offset)];
    if (rest % slope == 0 && rest / slope >= 0) {
      extents.set(unknown[0], rest / slope);
    } else if (offset == 0) {
      mismatch("a multiple of ", slope, origin_of(line->slope));
    } else {
      mismatch('`', dim, "` for a whole `", dim_of(unknown[0]), "` of at least 0");
    }
  }
  return complete;
}

// The value of an extent that the op at `origin` needs.
std::int64_t evaluate(const Extents& extents, Dim dim, const Origin& origin) try {
  return extents[dim];
} catch (const Error& error) {
  fail(origin, ": ", error.what());
}

// For a message: "`n` (3 in this call)", or "`n - 5` (-2 in this call, where `n` is 3)".
std::string with_value(Dim dim, const Extents& extents) {
  if (dim.fixed()) return cat(dim);
  std::string names;
  const std::vector<Symbol> symbols = symbols_in(dim);
  for (const Symbol symbol : std::set(symbols.begin(), symbols.end())) {
    if (symbols == factors_in(dim)) break;
    names += cat(names.empty() ? ", where `" : " and `", dim_of(symbol), "` is ", extents[symbol]);
  }
  return cat('`', dim, "` (", extents[dim], " in this call", names, ')');
}

}  // namespace

void Binding::bind_inputs(const Definition& function, const Arguments& arguments) {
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
  }
}

// A name that one source settles may let another settle the next, so this goes round until a round
// settles nothing more.
void Binding::bind_rank(const Definition& function, int rank) {
  Extents& bound = extents[rank];
  const auto read = function.variables_read();
  bound.clear();
  for (bool last_try = false, complete = false; !complete;) {
    const std::size_t known = bound.size();
    complete = true;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      complete &= bind_symbols(bound, function.inputs()[i], inputs[i].shape(), last_try);
    for (const std::size_t i : uneven_)
      complete &= bind_symbols(bound, read[i], variables[i]->copy_for(rank).shape, last_try);
    last_try = bound.size() == known;
  }
}

void Binding::bind(const Definition& function, BoundVariables stored, const Arguments& arguments,
                   const CallOptions& options, Mesh team, Cluster& cluster) {
  variables = stored;
  mesh = team;
  bind_inputs(function, arguments);
  if (options.slices < 1) fail("`slices` must be at least 1, not ", options.slices);
  batch.choose(function, inputs, variables, options, mesh);
  if (options.own_rows) batch.join_hosts(function, cluster, mesh);
  slices = batch.has_rows ? options.slices : 1;
  extents.resize(mesh.size());
  uneven_.clear();
  for (std::size_t i = 0; const Shared& variable : function.variables_read()) {
    const auto has_value = [](const StoredVariable::Copy& copy) { return bool(copy.value); };
    if (!std::ranges::all_of(variable.dims(), [](Dim dim) { return dim.fixed().has_value(); }) ||
        !std::ranges::all_of(variables[i]->copies.entries(), has_value))
      uneven_.push_back(i);
    ++i;
  }
  for (int rank = 0; rank < mesh.size(); ++rank) bind_rank(function, rank);
  bind_row_counts(function);
}

// Sets the symbols that count rows. `Symbol::rows` is the size of the rank's largest micro-batch.
void Binding::bind_row_counts(const Definition& function) {
  std::int64_t team_rows = 0;
  std::int64_t team_micro_batches = 0;
  std::int64_t at_once = 0;  // The rows in flight when each replica runs one micro-batch.
  for (const std::int64_t own : batch.rows) {
    team_rows += own;
    team_micro_batches += std::min(own, slices);
    at_once += share_of(own, slices, 0).count;
  }
  for (int rank = 0; rank < mesh.size(); ++rank) {
    const std::int64_t own = batch.rows[mesh.replica_of(rank)];
    Extents& bound = extents[rank];
    bound.set(Symbol::rows, share_of(own, slices, 0).count);
    bound.set(Symbol::worker_rows, own);
    bound.set(Symbol::team_rows, team_rows);
    bound.set(Symbol::master_rows, batch.rows[0]);
    bound.set(Symbol::worker_micro_batches, std::min(own, slices));
    bound.set(Symbol::team_micro_batches, team_micro_batches);
    bound.set(Symbol::replicas, mesh.replicas);
    bound.set(Symbol::replica, rank);
    for (const auto& [symbol, per_row] : function.routes())
      bound.set(symbol, bound[per_row * at_once]);
  }
}

void Binding::check(const Definition& function, const Requirements& requirements,
                    const CallOptions& options) const {
  if (requirements.some_rows && extents[0][Symbol::team_rows] == 0) {
    fail(*requirements.some_rows, ": the batch is empty, so it has no average, maximum or minimum");
  }
  if (requirements.one_slice && options.slices > 1) {
    fail(*requirements.one_slice,
         ": Reduce::none keeps one micro-batch's value, so `slices` must be 1, not ",
         options.slices);
  }
  for (const auto& [symbol, origin] : requirements.combined) {
    for (std::size_t rank = 1; rank < extents.size(); ++rank) {
      if (extents[rank][symbol] == extents[0][symbol]) continue;
      fail(origin, ": the workers cannot combine values of different shapes: `", dim_of(symbol),
           "` is ", extents[0][symbol], " on rank 0 and ", extents[rank][symbol], " on rank ",
           rank);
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

bool Binding::divide_among_hosts(const Definition& function, Topology topology) {
  host_rows.assign(topology.hosts(), batch.has_rows ? 0 : 1);
  for (int host = 0; batch.has_rows && host < topology.hosts(); ++host) {
    const int first = topology.starts[host];
    const int end = topology.starts[host + 1];
    // A variable's rows stay on their host, and so do its own. Others are shared out by size.
    if (!batch.by_host.empty()) {
      host_rows[host] = batch.by_host[host];
    } else if (function.sliced_variables().empty()) {
      host_rows[host] = batch.count * end / mesh.size() - batch.count * first / mesh.size();
    } else {
      host_rows[host] = std::reduce(batch.rows.begin() + first, batch.rows.begin() + end);
    }
  }
  return std::ranges::count(host_rows, 0) == 0;
}

void Binding::host_extents(Extents& to, int host, int ranks) const {
  const std::int64_t own = share_of(host_rows[host], ranks, 0).count;
  to = extents[0];
  to.set(Symbol::rows, share_of(own, slices, 0).count);
  to.set(Symbol::worker_rows, own);
  to.set(Symbol::worker_micro_batches, std::min(own, slices));
  to.set(Symbol::replicas, ranks);
}

void Binding::derive(const Requirements& requirements) {
  for (Extents& bound : extents) {
    for (const auto& [symbol, origin] : requirements.derived)
      bound.set(symbol, evaluate(bound, dim_of(symbol), origin));
  }
}

void check_assumptions(const Requirements& requirements, const Extents& largest) {
  // An assumption about rows must hold for the smallest micro-batch too.
  const std::int64_t micro_batches = largest[Symbol::worker_micro_batches];
  Extents smallest = largest;
  smallest.set(Symbol::rows, micro_batches == 0 ? 0 : largest[Symbol::worker_rows] / micro_batches);
  for (const auto& [assumption, origin, operands] : requirements.checks) {
    if (micro_batches == 0 && rows_in(assumption.have) > 0 && !requirements.one_slice)
      continue;  // The op will not run.
    for (const Extents* extents : {&std::as_const(smallest), &largest}) {
      const std::int64_t have = evaluate(*extents, assumption.have, origin);
      const std::int64_t need = evaluate(*extents, assumption.need, origin);
      if (assumption.at_least ? have >= need : have == need) continue;
      fail(origin, ": ", operands.empty() ? "" : "for " + operands + ", ",
           with_value(assumption.have, *extents), " must be ",
           assumption.at_least ? "at least " : "equal to ", with_value(assumption.need, *extents));
    }
  }
}

}  // namespace tutti::detail
