#include "master/callable.hpp"

#include <algorithm>

#include "compile/default_updates.hpp"
#include "master/holders.hpp"
#include "master/transfer.hpp"

namespace tutti::detail {
namespace {

// The results began as zeros, and each host's ranks have written their parts.
void merge_results(Hosts& hosts, const std::vector<Array>& results) {
  std::vector<std::span<std::byte>> bytes;
  bytes.reserve(results.size());
  for (const Array& result : results) bytes.emplace_back(data_of(result), bytes_of(result));
  hosts.merge(bytes);
}

}  // namespace

Callable::Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec)
    : team_(std::move(team)),
      spec_(with_default_updates(spec)),
      definition_(spec_),
      was_identical_(definition_.variables().size()) {}

void Callable::enroll(const std::shared_ptr<Callable>& self, std::uint32_t ordinal) {
  if (definition_.is_model_parallel()) {
    const auto& holders = variant({}, false, {}).holders;
    for (std::size_t i = 0; i < holders.size(); ++i) {
      if (holders[i]) team_->stored(definition_.variables()[i], *holders[i]);
    }
  }
  std::erase_if(team_->functions, [](const auto& function) { return function.expired(); });
  team_->functions.push_back(self);
  ordinal_ = ordinal;
}

std::uint64_t Callable::exchange_finished_calls(std::optional<std::uint64_t> count) {
  const TeamState::Turn turn(*team_, false);
  return std::exchange(finished_calls_, count.value_or(finished_calls_));
}

void Callable::find_storage() {
  const auto& variables = definition_.variables();
  while (stored_.size() < variables.size())
    stored_.push_back(&team_->stored(variables[stored_.size()]));
}

void Callable::prepare(std::span<command::Load> loads) {
  find_storage();
  const Variant& plain = variant({}, false, {});
  for (int rank = 0; rank < team_->size; ++rank)
    loads[rank].schedules.push_back(plain.programs[plain.index_for(rank)].reference);
}

std::vector<Schedule> Callable::schedules(bool several_slices) {
  const TeamState::Turn turn(*team_);
  find_storage();
  return variant({}, several_slices, {}).compiled.schedules;
}

void Callable::draw_as(const Callable& other) {
  ordinal_ = other.ordinal_;
  finished_calls_ = other.finished_calls_;
}

// Puts the function's name before any error.
template <class Body>
auto Callable::in_turn(Body body) {
  const std::string& name = spec_.name;
  const TeamState::Turn turn(*team_);
  // The binding must not keep the caller's arrays alive.
  const auto let_go = [](Binding* binding) {
    for (Array& input : binding->inputs) Access::data(input).reset();
  };
  const std::unique_ptr<Binding, decltype(let_go)> guard(&binding_, let_go);
  try {
    return body();
  } catch (const WorkerLost&) {
    throw;
  } catch (const Cancelled&) {
    throw;
  } catch (const WorkerError& error) {
    if (!team_->crew().on_cpu()) team_->drop_workspaces();  // One may be too large to allocate.
    throw WorkerError(error.rank(), name.empty() ? error.what() : cat(name, ": ", error.what()));
  } catch (const Error& error) {
    fail(name.empty() ? "" : name + ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail("out of memory while preparing a call");
  }
}

// A team of one is one device already.
void Callable::begin_solo(std::optional<Solo>& solo, const CallOptions& options) {
  find_storage();
  if (team_->size > 1) solo.emplace(*team_, definition_, stored_, options);
}

std::vector<Array> Callable::call(const Arguments& arguments, const CallOptions& options,
                                  bool solo) {
  return in_turn([&] {
    std::optional<Solo> alone;
    if (solo) begin_solo(alone, options);
    const CallOptions& chosen = alone ? alone->options() : options;
    std::vector<Array> results = team_->watch().orders.hunt == Hunt::refuses
                                     ? run_checking_nans(arguments, chosen, solo)
                                     : run(arguments, chosen, {.solo = solo});
    const bool wanted = !definition_.guarded() || results.back().item<bool>();
    if (definition_.guarded()) results.pop_back();
    if (wanted) alone ? commit(*alone) : commit();
    ++finished_calls_;
    return results;
  });
}

// The call keeps its usual bits until there is something to find. Only then are its ops kept apart.
std::vector<Array> Callable::run_checking_nans(const Arguments& arguments,
                                               const CallOptions& options, bool solo) {
  try {
    return run(arguments, options, {.solo = solo});
  } catch (const WorkerError& error) {
    if (!std::string_view(error.what()).ends_with(NanHunt::mark)) throw;
  }
  return run(arguments, options, {.solo = solo, .as_written = true});
}

Rehearsed Callable::rehearse(const Arguments& arguments, const CallOptions& options,
                             const Rehearsal& how) {
  return in_turn([&] {
    Watch& watch = team_->watch();
    const auto restore = [usual = watch.orders](Watch* changed) { changed->orders = usual; };
    const std::unique_ptr<Watch, decltype(restore)> guard(&watch, restore);
    watch.orders.times |= how.times;
    watch.orders.hunt = how.hunts ? Hunt::reports : Hunt::off;
    std::optional<Solo> alone;
    if (how.solo) begin_solo(alone, options);
    Rehearsed done{
        run(arguments, alone ? alone->options() : options, how), {}, std::move(watch.logs)};
    if (definition_.guarded()) done.outputs.pop_back();
    if (how.reads_updates) done.updates = read_updates();
    return done;
  });
}

std::vector<std::map<int, Array>> Callable::read_updates() {
  std::vector<std::map<int, Array>> values;
  Reads reads(*team_);
  for (const auto& update : definition_.updates()) {
    const Stored& stored = *stored_[update.variable];
    auto& by_rank = values.emplace_back();
    for (int rank = 0; rank < binding_.team.size(); ++rank) {
      if (!stored.is_held_by(rank)) continue;
      by_rank[rank] = uninitialized(definition_.variables()[update.variable].dtype(),
                                    binding_.parts[rank].extents[update.dims]);
      reads.add(stored.copies[rank].spare.handle, rank, data_of(by_rank[rank]));
    }
  }
  reads.finish();
  return values;
}

// Leaves the updates in the spare buffers.
std::vector<Array> Callable::run(const Arguments& arguments, const CallOptions& options,
                                 const Rehearsal& how) {
  const bool solo = how.solo;
  find_storage();
  binding_.bind(definition_, stored_, arguments, options, arrangement(solo));
  Variant& chosen = variant(options.outputs, binding_.slices > 1, how);
  binding_.check(chosen.compiled.requirements, options);
  require_distinct_copies(chosen.compiled.requirements);
  move_variables(chosen, solo);

  add_inputs();
  for (int rank = 0; rank < binding_.team.size(); ++rank) complete_command(chosen, rank);
  add_updates(chosen);
  std::vector<Array> results = add_results(chosen);
  team_->run([&] { return deed(chosen, solo); }, spec_.name, solo,
             options.cancel ? &*options.cancel : team_->prompts_cancel.load());
  if (team_->hosts().several()) merge_results(team_->hosts(), results);
  return results;
}

void Callable::require_distinct_copies(const Requirements& needs) const {
  const auto read = definition_.variables_read();
  if (!needs.distinct_copies || binding_.team.size() == 1) return;
  for (std::size_t i = 0; i < read.size(); ++i) {
    if (stored_[i]->repeats == 1 || stored_[i]->repeats == binding_.team.stages) continue;
    if (std::ranges::any_of(definition_.inputs(), is_sliced) ||
        std::ranges::any_of(read, is_sliced))
      return;
    fail(*needs.distinct_copies, ": the stages of a pipeline share each value of ", cite(read[i]),
         ", which this would count once for each; use Team::reduce or all_reduce");
  }
}

// Each host has its own copy of the inputs, so a digest of all that the call uses is part of it.
std::string Callable::deed(const Variant& variant, bool solo) const {
  std::vector<std::string> inputs;
  std::string batch;
  for (std::size_t i = 0; const Array& array : binding_.inputs) {
    const bool sliced = is_sliced(definition_.inputs()[i++]);
    inputs.push_back(
        cat(array.dtype(), array.shape(),
            sliced ? binding_.batch.digest_of(array) : digest(data_of(array), bytes_of(array))));
    if (sliced) batch = cat(binding_.batch, " of ");
  }
  std::vector<std::string> local_rows;
  if (std::ranges::any_of(definition_.variables_read(), is_sliced)) {
    for (const Binding::Part& part : binding_.parts) local_rows.push_back(cat(part.variable_rows));
  }
  return cat("calls ", spec_.name.empty() ? "" : spec_.name + ", ", "function ", ordinal_,
             " (code ", digest(variant.digest.data(), variant.digest.size()), ", call ",
             finished_calls_ + 1, solo ? ", solo" : "",
             binding_.slices > 1 ? cat(", ", binding_.slices, " slices") : "", ") on ", batch,
             inputs, local_rows.empty() ? "" : " and local " + summary(local_rows));
}

void Callable::move_variables(const Variant& variant, bool solo) {
  std::vector<Relocation> moves;
  for (std::size_t i = 0; i < stored_.size(); ++i) {
    const Stored& stored = *stored_[i];
    const auto& wanted = variant.holders[i];
    if (!wanted || (solo ? stored.is_held_by(0) : stored.holders == *wanted)) continue;
    Relocation& move =
        moves.emplace_back(Relocation{definition_.variables()[i], solo ? stored.holders : *wanted});
    if (solo) std::ranges::replace(move.holders, stored.holder(0), 0);
  }
  relocate(*team_, moves);
}

// The one point at which a call takes effect. Nothing here can fail.
void Callable::commit() {
  std::ranges::transform(stored_, was_identical_.begin(), &Stored::identical);
  definition_.replication().evaluate(
      [&](int variable) { return was_identical_[variable] != 0; },
      [&](Symbol name) {
        return std::ranges::all_of(binding_.parts, [&](const Binding::Part& part) {
          return part.extents[name] == binding_.parts[0].extents[name];
        });
      });
  for (const auto& update : definition_.updates()) {
    Stored& stored = *stored_[update.variable];
    for (int rank = 0; rank < team_->size; ++rank) {
      if (!stored.is_held_by(rank)) continue;
      Stored::Copy& copy = stored.copies[rank];
      std::swap(copy.value, copy.spare);
      std::ranges::transform(update.dims, copy.shape.begin(),
                             [&](Dim dim) { return binding_.parts[rank].extents[dim]; });
    }
    stored.identical = definition_.replication().is_equal(&update - definition_.updates().data());
    stored.repeats = stored.identical ? 1 : repeats_after(update);
  }
}

// Stored::repeats, for a variable whose copies may differ after this update.
int Callable::repeats_after(const Definition::Updated& update) const {
  const int before = stored_[update.variable]->repeats;
  const bool builds_on_own = update.variable < std::ssize(definition_.variables_read()) &&
                             was_identical_[update.variable] == 0;
  if (!builds_on_own || before == binding_.team.stages) return binding_.team.stages;
  return update.same_on_all ? before : Stored::entangled;
}

void Callable::commit(Solo& solo) {
  std::vector<Array> values;
  for (const auto& by_rank : read_updates()) values.push_back(by_rank.at(0));
  solo.commit(spec_.updates, values);
}

}  // namespace tutti::detail
