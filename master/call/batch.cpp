#include "master/call/batch.hpp"

#include <algorithm>
#include <numeric>

namespace tutti::detail {

struct Batch::Call {
  const Shared& variable(std::size_t i) const { return function.variables()[i]; }
  bool reads(std::size_t i) const { return i < function.variables_read().size(); }

  const Definition& function;
  std::span<const Array> inputs;
  BoundVariables stored;
  const CallOptions& options;
  Mesh mesh;
  int team_size;
};

void Batch::choose(const Definition& function, std::span<const Array> inputs,
                   BoundVariables variables, const CallOptions& options, Mesh mesh) {
  // A solo call has a mesh of one, but takes the rows of the whole team.
  const int team_size =
      variables.empty() ? mesh.size() : static_cast<int>(variables[0]->copies.size());
  const Call call{function, inputs, variables, options, mesh, team_size};
  counted_ = nullptr;
  chosen = {};
  by_host.clear();
  rows_before_ = 0;
  uses.resize(variables.size());
  choose_from_data_set(call);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (function.is_minibatch(function.inputs()[i]))
      count_rows(call, function.inputs()[i], inputs[i].shape()[0], Option::none);
  }
  choose_local_rows(call);
  has_rows = counted_ != nullptr;
  divide(call);
  refuse_repeats(call);
}

void Batch::join_hosts(const Definition& function, Cluster& cluster, Mesh mesh) {
  // These are refused on one host too, so that a program which runs there runs on many.
  const Topology topology = cluster.topology();
  if (mesh.size() != topology.team_size())
    fail("a solo call runs on one host, so it cannot take `own_rows`");
  if (!function.sliced_variables().empty()) {
    fail("`own_rows` cannot go with the sliced variable ",
         cite(function.variables()[function.sliced_variables()[0]]),
         "; pass its rows as an input, or give all the data by scatter_shard");
  }
  if (!has_rows || topology.hosts() == 1) return;
  for (int host = 0; host < topology.hosts(); ++host) {
    if (topology.ranks_on(host) % mesh.stages != 0)
      fail("`own_rows` needs whole pipelines on each host, but host ", host, " has ",
           counted(topology.ranks_on(host), "worker"), " for ", mesh.stages, " stages");
  }
  cluster.agree([] { return "calls a function on its own rows"; });
  by_host = cluster.gather(count);
  rows_before_ = std::reduce(by_host.begin(), by_host.begin() + topology.host);
  count = std::reduce(by_host.begin(), by_host.end());
  for (int replica = 0; replica < mesh.replicas; ++replica) {
    const int host = topology.host_of(mesh.rank_at(0, replica));
    rows[replica] = share_of(by_host[host], topology.ranks_on(host) / mesh.stages,
                             replica - topology.starts[host] / mesh.stages)
                        .count;
  }
  if (chosen.indices != nullptr) {
    joined_indices_.assign(count, 0);
    std::copy_n(chosen.indices, chosen.count, joined_indices_.begin() + rows_before_);
  }
  chosen = chosen.indices != nullptr ? RowSelection{0, count, joined_indices_.data()}
                                     : RowSelection{chosen.first - rows_before_, count};
}

std::string Batch::describe_local_rows() const {
  std::vector<RowSelection> all;
  for (const Use& use : uses) all.insert(all.end(), use.local.begin(), use.local.end());
  const auto describe = [](const RowSelection& selection) { return cat(selection); };
  return all.empty() ? "" : " and local " + summary(all, describe);
}

// The data set is the sliced inputs and variables that are not listed in `minibatch`. It leaves out
// the variables if there is a `local_batch`. Beside inputs, it also leaves out a variable that has
// another length than theirs, since that can only be meant as the batch itself.
void Batch::choose_from_data_set(const Call& call) {
  const Expr* first = nullptr;
  std::int64_t length = 0;
  const bool chooses = !selects_all(call.options.batch);
  const auto add = [&](const Expr& source, std::int64_t own) {
    if (first != nullptr && own != length) {
      fail("sliced inputs and variables must have equally many rows, but ", cite(*first), " has ",
           length, " and ", cite(source), " has ", own,
           "; if one is the batch already, and `batch` is to pick from the other, list it in the "
           "function's `minibatch`");
    }
    if (first == nullptr) first = &source;
    length = own;
  };
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Expr& input = call.function.inputs()[i];
    if (is_sliced(input) && !call.function.is_minibatch(input))
      add(input, call.inputs[i].shape()[0]);
  }
  const bool has_inputs = first != nullptr;
  for (const std::size_t i : call.function.sliced_variables()) {
    uses[i].chosen_by = Option::none;
    if (call.function.is_minibatch(call.variable(i))) continue;
    if (!call.options.local_batch.empty()) {
      uses[i].chosen_by = Option::local_batch;
    } else if (chooses && (!has_inputs || call.stored[i]->total_rows() == length)) {
      uses[i].chosen_by = Option::batch;
      add(call.variable(i), call.stored[i]->total_rows());
    }
  }
  if (first == nullptr && chooses) {
    fail("`batch` picks rows of sliced inputs and variables, but the function has none",
         call.options.local_batch.empty() ? " outside `minibatch`"
                                          : " outside `minibatch` and `local_batch`");
  }
  if (first == nullptr) return;
  chosen = pick(call.options.batch, length, [first] { return "of " + cite(*first); });
  count_rows(call, *first, chosen.count, Option::batch);
}

void Batch::choose_local_rows(const Call& call) {
  const std::vector<Selection>& selections = call.options.local_batch;
  const auto sliced = call.function.sliced_variables();
  const auto is_local = [&](std::size_t i) { return uses[i].chosen_by == Option::local_batch; };
  if (!selections.empty() && std::ranges::none_of(sliced, is_local)) {
    fail("`local_batch` picks rows of sliced variables, but the function has none outside ",
         "`minibatch`; `batch` picks from inputs");
  }
  if (selections.size() > 1 && std::ssize(selections) != call.team_size) {
    fail("`local_batch` takes one selection for all workers or one for each of the ",
         call.team_size, ", not ", selections.size());
  }
  for (const std::size_t i : sliced) {
    Use& use = uses[i];
    use.local.clear();
    if (use.chosen_by == Option::batch) {
      if (call.team_size == 1) use.local.push_back(chosen);
      continue;
    }
    if (use.chosen_by == Option::none && !call.reads(i)) continue;  // It is just replaced.
    const Shared& variable = call.variable(i);
    std::int64_t total = 0;
    for (int rank = 0; rank < call.team_size; ++rank) {
      const std::int64_t own = call.stored[i]->copy_for(rank).shape[0];
      const auto whose = [&variable, rank] {
        return cat("of ", cite(variable), " on rank ", rank);
      };
      use.local.push_back(is_local(i)
                              ? pick(selections[selections.size() == 1 ? 0 : rank], own, whose)
                              : RowSelection{0, own});
      total += use.local.back().count;
    }
    count_rows(call, variable, total, use.chosen_by);
  }
}

// Notes that a source gives the batch this many rows, as all the others must.
void Batch::count_rows(const Call& call, const Expr& source, std::int64_t given, Option chosen_by) {
  if (counted_ == nullptr) {
    counted_ = &source;
    count = given;
  }
  if (given == count) return;
  const char* hint = "";
  if (call.function.is_minibatch(source)) {
    hint = "; it is listed in `minibatch`, so it must be as long as the batch";
  } else if (chosen_by == Option::none && !selects_all(call.options.batch)) {
    hint = "; `batch` picks from a variable only if that is as long as the sliced inputs";
  }
  const char* for_tables =
      node_of(source).as<op::Variable>()
          ? ". To `take` from it at any length, give the indices a name of their own, not `rows`"
          : "";
  fail("everything sliced must give the batch equally many rows, but it gets ", count, " of ",
       cite(*counted_), " and ", given, " of ", cite(source), hint, for_tables);
}

// The replicas share the batch evenly, unless a variable has its rows in place for another split.
// Any rank can read any row of an input, so that split saves moving rows.
void Batch::divide(const Call& call) {
  const auto sliced = call.function.sliced_variables();
  const bool solo = call.mesh.size() != call.team_size;
  const Use* in_place = nullptr;
  for (const std::size_t i : sliced) {
    if (solo || uses[i].local.empty()) continue;
    if (in_place == nullptr ||
        (in_place->chosen_by == Option::none && uses[i].chosen_by == Option::local_batch))
      in_place = &uses[i];
  }
  rows.resize(call.mesh.replicas);
  for (int replica = 0; replica < call.mesh.replicas; ++replica) {
    // A pipeline has no sliced variables, so where there is one, each replica is one rank.
    if (in_place != nullptr) {
      rows[replica] = in_place->local[replica].count;
    } else {
      rows[replica] = has_rows ? share_of(count, call.mesh.replicas, replica).count : 1;
    }
  }

  moves_rows = false;
  for (const std::size_t i : sliced) {
    uses[i].fetched = call.reads(i) &&
                      (solo || !std::ranges::equal(uses[i].local, rows, {}, &RowSelection::count));
    moves_rows |= uses[i].fetched;
  }
  if (sliced.empty()) return;
  for (const auto& update : call.function.updates()) {
    Use& use = uses[update.variable];
    use.written_back =
        is_sliced(call.variable(update.variable)) && (solo || use.chosen_by != Option::none);
    moves_rows |= use.written_back;
  }
}

// A row that is twice in the batch would get two new values, and keeping either would lose the
// other without a word. All the chosen variables share one selection, so one check serves them.
void Batch::refuse_repeats(const Call& call) {
  const auto sliced = call.function.sliced_variables();
  const auto patched = std::ranges::find_if(sliced, [&](std::size_t i) {
    return uses[i].written_back && uses[i].chosen_by != Option::none;
  });
  if (patched == sliced.end()) return;
  const Use& use = uses[*patched];
  const bool is_local = use.chosen_by == Option::local_batch;
  for (int rank = 0; rank < (is_local ? call.team_size : 1); ++rank) {
    const RowSelection& selection = is_local ? use.local[rank] : chosen;
    if (selection.indices == nullptr) continue;
    sorted_.assign(selection.indices, selection.indices + selection.count);
    std::ranges::sort(sorted_);
    const auto twice = std::ranges::adjacent_find(sorted_);
    if (twice == sorted_.end()) continue;
    fail(is_local ? "`local_batch`" : "`batch`", " picks the row ", *twice,
         is_local ? cat(" of rank ", rank) : "", " twice, so the update of ",
         cite(call.variable(*patched)), " would give it two values; pick each row at most once");
  }
}

}  // namespace tutti::detail
