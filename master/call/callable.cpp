#include "master/call/callable.hpp"

#include <algorithm>
#include <bit>

#include "compile/default_updates.hpp"
#include "core/storage.hpp"
#include "device/philox.hpp"
#include "master/call/solo.hpp"
#include "master/scope_exit.hpp"
#include "master/variables/census.hpp"
#include "master/variables/reader.hpp"
#include "master/variables/relocation.hpp"
#include "master/variables/views.hpp"

namespace tutti::detail {

Callable::Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec)
    : team_(std::move(team)),
      spec_(with_default_updates(spec)),
      definition_(spec_, team_->assignment.device == DeviceKind::cuda) {}

// Locks the team and calls `body(team, request)`. It puts the function's name before any error.
template <class Body>
auto Callable::with_request(const Arguments& arguments, const CallOptions& options, bool solo,
                            Body body) {
  const TeamLock team(*team_);
  const ScopeExit release_arguments([this] {
    for (Array& input : binding_.inputs) Access::data(input).reset();
    batch_buffers_.trim();
  });
  const auto named = [&](const Error& error) {
    return spec_.name.empty() ? error.what() : cat(spec_.name, ": ", error.what());
  };
  try {
    find_storage(team.store());
    return body(team, {arguments, options, solo});
  } catch (const WorkerLost&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const WorkerError& error) {
    team.runtime().memory().call_failed();
    throw WorkerError(error.rank(), named(error));
  } catch (const Error& error) {
    fail(named(error));
  } catch (const std::bad_alloc&) {
    fail("out of memory while preparing a call");
  }
}

std::vector<Array> Callable::call(const Arguments& arguments, const CallOptions& options,
                                  bool solo) {
  const auto body = [&](const TeamLock& team, const Request& request) {
    team.store().agree_on_views();
    const bool checks_nans = team.runtime().tracer().orders.nan_check == NanCheck::refuses;
    Outcome outcome = checks_nans ? execute_checking_nans(team, request) : execute(team, request);
    if (options.before_updates) options.before_updates();
    if (outcome.updates_wanted) commit(team, request, outcome);
    ++finished_calls_;
    // To count the variables' memory takes time, so a profile does it ever more seldom.
    if (Profile* profile = team.runtime().tracer().profile();
        profile != nullptr && std::has_single_bit(++calls_profiled_))
      profile->add(memory_use(team.store()));
    return std::move(outcome.outputs);
  };
  return with_request(arguments, options, solo, body);
}

// A team of one is one device already, so there a solo call commits as any other does.
void Callable::commit(const TeamLock& team, const Request& request, Outcome& outcome) {
  Runtime& runtime = team.runtime();
  std::optional<Transaction> for_team;
  if (request.solo && runtime.size() > 1) {
    const auto values = read_updates(runtime, false);
    add_solo_updates(team.store(), spec_.updates, values, for_team.emplace(runtime));
  }
  Transaction& transaction = for_team ? *for_team : outcome.updates;
  // To write back takes a command, and the commit must repeat the calls.
  const bool saves_calls = outcome.compiled.commits_in_place &&
                           std::ranges::any_of(definition_.sliced_variables(), [&](std::size_t i) {
                             return binding_.batch.uses[i].written_back;
                           });
  const auto write_back = [&] {
    batch_buffers_.write_back(batch_call(runtime, request.options), transaction);
  };
  saves_calls ? runtime.keeping_calls(write_back) : write_back();
  if (outcome.compiled.commits_in_place) commit_in_place(runtime, outcome);
  transaction.commit();
}

void Callable::commit_in_place(Runtime& runtime, const Outcome& outcome) {
  try {
    runtime.run(
        [] { return ""; },
        {.name = "updates in place", .sharing_ranks = outcome.sharing.ranks, .commits = true});
  } catch (...) {  // A device has failed part of the way through.
    for (std::size_t i = 0; const Definition::Updated& update : definition_.updates()) {
      if (!outcome.compiled.in_place_updates[i++]) continue;
      for (int rank = 0; rank < runtime.size(); ++rank)
        stored_[update.variable]->copies.own(rank).value = {};
    }
    throw;
  }
}

BatchBuffers::Call Callable::batch_call(Runtime& runtime, const CallOptions& options) const {
  return {runtime, definition_, binding_,
          options.cancel ? &*options.cancel : team_->default_cancel};
}

Callable::Outcome Callable::execute(const TeamLock& team, const Request& request) {
  Runtime& runtime = team.runtime();
  const CallOptions& options = request.options;
  const bool solo = request.solo;
  const std::uint64_t turn = ++team_->turns;
  binding_.bind(definition_, stored_, request.arguments, options, mesh(solo), runtime.cluster());
  Executable& chosen = executable(runtime, request);
  place_variables(team.store(), chosen, solo);
  const BatchBuffers::Call call = batch_call(runtime, options);
  batch_buffers_.fetch(call);

  Transaction updates(runtime, definition_.updates().size());
  Cluster::Merge merge;
  CallBuilder commands{runtime, definition_, binding_, batch_buffers_, chosen};
  const std::uint64_t random_key = call_key(team_->seed, ordinal_, finished_calls_);
  const Sharing sharing = choose_plan(runtime, chosen, request);
  commands.claim_in_place(updates, sharing);
  if (sharing) {
    commands.add_shared(sharing, random_key, updates);
  } else {
    commands.add_inputs();
    next_batch_.use_copies(commands, turn);
    next_batch_.request_copies(commands, options);
    commands.add_variables();
    commands.add_schedules(random_key);
    commands.add_updates(updates);
  }
  allocate_workspaces(team, request, commands, sharing);
  std::vector<Array> results = commands.add_results(merge, sharing);
  if (request.only_allocates) return {{}, std::move(updates), false, chosen.compiled, sharing};

  runtime.run([&] { return fingerprint(chosen, request.solo, sharing); },
              {spec_.name, solo, call.cancel, sharing.ranks});
  runtime.cluster().merge(merge);
  next_batch_.call_succeeded(turn);

  // If the function has an `update_if`, its value is the last result.
  const bool wanted = !definition_.guarded() || results.back().item<bool>();
  if (definition_.guarded()) results.pop_back();
  return {std::move(results), std::move(updates), wanted, chosen.compiled, sharing};
}

// For TUTTI_CHECK_NAN. The call first runs as usual, so that it keeps its usual bits, and the ranks
// only report what they find. If a NaN escaped, the call runs again with its ops kept apart, and
// the rank fails it with an error that names the user's own op.
Callable::Outcome Callable::execute_checking_nans(const TeamLock& team, Request request) {
  request.keeps_variables = true;
  Tracer& tracer = team.runtime().tracer();
  const auto nan_escaped = [&] {
    return std::ranges::any_of(tracer.logs, [](const Log& log) {
      return std::ranges::any_of(log.findings, &Log::Finding::escapes);
    });
  };
  try {
    tracer.logs.clear();
    tracer.orders.nan_check = NanCheck::reports;
    const ScopeExit restore([&] { tracer.orders.nan_check = NanCheck::refuses; });
    Outcome outcome = execute(team, request);
    if (!nan_escaped()) return outcome;
  } catch (const WorkerError&) {
    if (!nan_escaped()) throw;  // Otherwise the NaN came first, and may be the error's cause.
  }
  request.as_written = true;
  return execute(team, request);
}

DryRunResult Callable::dry_run(const Arguments& arguments, const CallOptions& options,
                               const DryRun& how) {
  const auto body = [&](const TeamLock& team, Request request) {
    Tracer& tracer = team.runtime().tracer();
    const ScopeExit restore([&, usual = tracer.orders] { tracer.orders = usual; });
    tracer.orders.times |= how.times;
    tracer.orders.nan_check = how.finds_nans ? NanCheck::reports : NanCheck::off;
    request.as_written = how.as_written;
    request.keeps_variables = true;
    DryRunResult result{execute(team, request).outputs, {}, std::move(tracer.logs)};
    if (how.reads_updates) result.updates = read_updates(team.runtime(), true);
    return result;
  };
  return with_request(arguments, options, how.solo, body);
}

// Reads what the latest `execute` computed for each update, by the ranks that own the variable.
std::vector<std::map<int, Array>> Callable::read_updates(Runtime& runtime, bool with_sliced) const {
  std::vector<std::map<int, Array>> values;
  VariableReader reader(runtime);
  for (const auto& update : definition_.updates()) {
    const StoredVariable& stored = *binding_.variables[update.variable];
    auto& by_rank = values.emplace_back();
    const Shared& variable = definition_.variables()[update.variable];
    if (is_sliced(variable) && !with_sliced) continue;
    for (int rank = 0; rank < binding_.mesh.size(); ++rank) {
      if (!stored.is_owned_by(rank)) continue;
      const BufferHandle next = binding_.batch.uses[update.variable].written_back
                                    ? batch_buffers_.new_rows(update.variable, rank)
                                    : stored.copies[rank].spare.handle;
      by_rank[rank] =
          reader.uncommitted(next, rank, variable.dtype(), binding_.extents[rank][update.dims]);
    }
  }
  reader.finish();
  return values;
}

void Callable::find_storage(VariableStore& store) {
  const auto& variables = definition_.variables();
  if (stored_.size() < variables.size()) require_room_for(store, variables);
  while (stored_.size() < variables.size())
    stored_.push_back(&store.storage(variables[stored_.size()]));
  // Looking a variable up again gives it the present shapes of the one that it follows.
  for (const std::size_t i : definition_.sliced_variables()) {
    if (stored_[i]->follows) store.storage(variables[i]);
  }
}

// A rank that works alone runs all the stages of a pipeline.
Mesh Callable::mesh(bool solo) const {
  const int size = team_->topology.team_size();
  if (solo || size == 1) return {};
  const int stages = definition_.stages();
  if (size % stages != 0) {
    fail("the pipeline has ", stages, " stages, so it needs a multiple of ", stages,
         " workers, but the team has ", size, "; change `workers`, or the calls of end_stage");
  }
  return {stages, size / stages};
}

// Whether all ranks have the same values of the variables. A sliced variable may differ, since its
// rows belong to the batch, but its other extents may not.
bool Callable::reads_equal_values() const {
  const auto is_common = [&](const Shared& variable, const StoredVariable* stored) {
    if (stored->consistency.identical) return true;
    return is_sliced(variable) &&
           std::ranges::all_of(stored->copies.entries(), [&](const auto& copy) {
             return !copy.value || std::equal(copy.shape.begin() + 1, copy.shape.end(),
                                              stored->copy_for(0).shape.begin() + 1);
           });
  };
  return std::ranges::equal(definition_.variables(), stored_, is_common);
}

// The ranks can each compute one shard of an update if they would all compute the same value, and
// can share the result.
bool Callable::can_shard_updates(Runtime& runtime) const {
  return team_->assignment.device != DeviceKind::reference &&
         runtime.memory().traits.shared_by_team &&
         std::ranges::all_of(definition_.updates(), &Definition::Updated::same_on_all) &&
         reads_equal_values();
}

Sharing Callable::choose_plan(Runtime& runtime, Executable& executable, const Request& request) {
  const DeviceAssignment& assignment = team_->assignment;
  if (assignment.device != DeviceKind::cpu || assignment.plan_policy == PlanPolicy::replicated ||
      binding_.mesh.size() == 1 || request.as_written || !definition_.ignores_split() ||
      !reads_equal_values() || !binding_.divide_among_hosts(definition_, team_->topology))
    return {};
  Sharing sharing = executable.plans.choose(executable.compiled, binding_, runtime.cluster());
  sharing.lockstep = sharing && runtime.tracer().orders.nan_check != NanCheck::off;
  return sharing;
}

Strategy Callable::strategy_for(Runtime& runtime, bool several_slices, bool solo,
                                bool as_written) const {
  const bool alone = mesh(solo).size() == 1;
  const bool optimizes = !as_written && team_->assignment.device != DeviceKind::reference;
  return {.several_slices = several_slices,
          .partitioned = !alone && (definition_.is_model_parallel() ||
                                    (optimizes && can_shard_updates(runtime))),
          .as_written = as_written,
          .in_place = optimizes && !solo,
          .sparse_lookups = optimizes && definition_.has_lookup_gradients()};
}

Executable& Callable::plain_executable(Runtime& runtime, bool several_slices) {
  return executables_.get(runtime, definition_, {}, strategy_for(runtime, several_slices),
                          mesh(false));
}

// Finds the executable for the bound call, and checks the call against it.
Executable& Callable::executable(Runtime& runtime, const Request& request) {
  // A host's activations, beyond which it is worth some time to have fewer.
  constexpr std::size_t most_kept_bytes = 64 << 20;
  Strategy strategy = strategy_for(runtime, binding_.slices > 1, request.solo, request.as_written);
  // An input that is a view could change under the ranks as they commit.
  strategy.in_place = strategy.in_place && !request.keeps_variables &&
                      std::ranges::none_of(binding_.inputs, is_view);
  while (true) {
    Executable& found = executables_.get(runtime, definition_, request.options.outputs, strategy,
                                         mesh(request.solo));
    const Compiled& compiled = found.compiled;
    binding_.check(definition_, compiled.requirements, request.options);
    binding_.derive(compiled.requirements);
    const auto are_many = [&](const Compiled::Lookups& lookups) {
      return binding_.extents[0][lookups.count] > lookups.most;
    };
    if (!compiled.lookups.empty() && std::ranges::all_of(compiled.lookups, are_many)) {
      strategy.sparse_lookups = false;
    } else if (compiled.can_recompute &&
               found.activation_bytes(binding_) > most_kept_bytes / team_->topology.ranks_on(0)) {
      strategy.recomputes = true;
    } else {
      return found;
    }
  }
}

// For a solo call, rank 0 takes over from the owner of the copy that stands for its own.
void Callable::place_variables(VariableStore& store, const Executable& executable,
                               bool solo) const {
  std::vector<Relocation> moves;
  for (std::size_t i = 0; i < binding_.variables.size(); ++i) {
    const StoredVariable& stored = *binding_.variables[i];
    const std::optional<Owners>& wanted = executable.owners[i];
    if (!wanted || (solo ? stored.is_owned_by(0) : stored.owners == *wanted)) continue;
    moves.push_back({definition_.variables()[i], solo ? stored.owners : *wanted});
    if (solo) std::ranges::replace(moves.back().owners, stored.owner(0), 0);
  }
  relocate(store, moves);
}

// Each host has its own copy of the inputs, so this includes a digest of all that the call reads.
std::string Callable::fingerprint(const Executable& executable, bool solo, Sharing sharing) const {
  const bool are_own = !binding_.batch.by_host.empty();
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i < binding_.inputs.size(); ++i) {
    const Array& array = binding_.inputs[i];
    if (are_own && is_sliced(definition_.inputs()[i])) {
      inputs.push_back(cat("own rows of ", array.dtype(),
                           Shape(array.shape().begin() + 1, array.shape().end())));
      continue;
    }
    inputs.push_back(cat(array.dtype(), array.shape(),
                         is_sliced(definition_.inputs()[i])
                             ? binding_.batch.rows_of(definition_, i).digest_of(array)
                             : digest(data_of(array), bytes_of(array))));
  }

  const std::string batch =
      binding_.batch.has_rows && !are_own ? cat(binding_.batch.chosen, " of ") : "";
  return cat("calls ", spec_.name.empty() ? "" : spec_.name + ", ", "function ", ordinal_,
             " (code ", executable.digest, ", call ", finished_calls_ + 1, solo ? ", solo" : "",
             sharing ? ", shared" : "",
             binding_.slices > 1 ? cat(", ", binding_.slices, " slices") : "", ") on ", batch,
             inputs, binding_.batch.describe_local_rows());
}

// A new variable of a stage or an expert learns its owners now, and will live only on those. It
// might not fit if it were first given to every rank.
void Callable::join_team(const TeamLock& team, std::uint32_t ordinal) {
  if (definition_.is_model_parallel()) {
    const auto& owners = plain_executable(team.runtime()).owners;
    for (std::size_t i = 0; i < owners.size(); ++i) {
      if (owners[i]) team.store().entry(definition_.variables()[i], *owners[i]);
    }
  }
  team_->functions.add(spec_.name, shared_from_this());
  ordinal_ = ordinal;
}

void Callable::prepare(const TeamLock& team, std::span<command::Load> loads) {
  find_storage(team.store());
  const Executable& plain = plain_executable(team.runtime());
  for (int rank = 0; rank < std::ssize(loads); ++rank)
    loads[rank].schedules.push_back(plain.schedule_for(rank));
}

std::vector<Schedule> Callable::schedules(bool several_slices) {
  const TeamLock team(*team_);
  find_storage(team.store());
  return plain_executable(team.runtime(), several_slices).compiled.schedules;
}

void Callable::draw_as(const Callable& other) {
  ordinal_ = other.ordinal_;
  finished_calls_ = other.finished_calls_;
}

std::uint64_t Callable::exchange_finished_calls(std::optional<std::uint64_t> count) {
  const TeamLock team(*team_, TeamLock::Workers::may_be_lost);
  return std::exchange(finished_calls_, count.value_or(finished_calls_));
}

}  // namespace tutti::detail
