#include "master/callable.hpp"

#include <algorithm>

#include "device/philox.hpp"
#include "master/holders.hpp"
#include "master/transfer.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t most_variants = 64;
constexpr std::size_t most_workspaces = 1024;

// Shared memory may also be the arena of a parent process, which this one's workers do see, but
// which is not this one's to pin or to count on.
bool in_arena(const Array& array) {
  return array.is_shared() && Arena::instance().contains(data_of(array));
}

std::size_t byte_count(DType dtype, const Dims& dims, const Extents& extents) {
  std::array<std::int64_t, max_axes> shape{};
  std::ranges::transform(dims, shape.begin(), [&](Dim dim) { return extents[dim]; });
  return detail::byte_count(dtype, std::span(shape).first(dims.size()));
}

const std::int64_t* stage_indices(Resources& resources, const Picked& rows) {
  if (rows.indices == nullptr) return nullptr;
  return reinterpret_cast<std::int64_t*>(
      resources.stage(rows.indices, static_cast<std::size_t>(rows.count) * sizeof *rows.indices));
}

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
      spec_(spec),
      definition_(spec),
      was_identical_(definition_.variables().size()) {}

void Callable::enroll(const std::shared_ptr<Callable>& self, std::uint32_t ordinal) {
  if (definition_.is_spread()) {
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

// One worker alone runs all the stages of a pipeline.
Arrangement Callable::arrangement(bool solo) const {
  if (solo || team_->size == 1) return {};
  const int stages = definition_.stages();
  if (team_->size % stages != 0) {
    fail("the pipeline has ", stages, " stages, so it needs a multiple of ", stages,
         " workers, but the team has ", team_->size,
         "; change `workers`, or the calls of end_stage");
  }
  return {stages, team_->size / stages};
}

// Over stages and places or, if there are none, by sharing out the updates.
bool Callable::spreads_work(bool solo) const {
  if (solo || team_->size == 1) return false;
  return definition_.is_spread() ||
         (team_->device == DeviceKind::cpu && !team_->hosts().several() &&
          std::ranges::all_of(stored_, &Stored::identical) &&
          std::ranges::all_of(definition_.updates(), &Definition::Updated::same_on_all));
}

Callable::Variant& Callable::variant(const std::vector<int>& outputs, bool several_slices,
                                     const Rehearsal& how) {
  const bool spreads = spreads_work(how.solo) && (!how.as_written || definition_.is_spread());
  auto& variants = variants_[several_slices + 2 * spreads + 4 * how.as_written];
  if (const auto found = variants.find(outputs); found != variants.end()) return found->second;
  for (const int output : outputs) {
    if (output < 0 || output >= definition_.output_count()) {
      fail("`outputs` asks for number ", output, ", but the function has ",
           counted(definition_.output_count(), "output"));
    }
  }
  const ScheduleOptions options{several_slices,
                                !team_->crew().on_host() || team_->hosts().several(),
                                spreads && !definition_.is_spread(), arrangement(!spreads)};
  Variant made{definition_.compile(outputs, options,
                                   team_->device != DeviceKind::reference && !how.as_written),
               {},
               {},
               {}};
  for (const Schedule& schedule : made.compiled.schedules) {
    Writer writer;
    writer(schedule);
    const std::size_t size = writer.bytes().size();
    Program& program = made.programs.emplace_back();
    program.bytes = Arena::instance().allocate(size);
    copy_bytes(program.bytes.get(), writer.bytes().data(), size);
    if (team_->hosts().several()) made.digest += digest(writer.bytes().data(), size);
    program.ticket = team_->resources().ledger().issue();
    program.reference = {*program.ticket, {static_cast<std::byte*>(program.bytes.get()), size}};
  }
  for (const std::optional<Site>& home : made.compiled.homes)
    made.holders.push_back(home ? std::optional(holders_at(*home, options.team)) : std::nullopt);
  if (variants.size() >= most_variants) variants.clear();
  return variants.emplace(outputs, std::move(made)).first->second;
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
  } catch (const WorkerError& error) {
    if (!team_->crew().on_host()) team_->drop_workspaces();  // One may be too large to allocate.
    throw WorkerError(error.rank(), name.empty() ? error.what() : cat(name, ": ", error.what()));
  } catch (const Error& error) {
    fail(name.empty() ? "" : name + ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail("out of memory while preparing a call");
  }
}

std::vector<Array> Callable::call(const Arguments& arguments, const CallOptions& options,
                                  bool solo) {
  return in_turn([&] {
    std::vector<Array> results = team_->watch().orders.hunt == Hunt::refuses
                                     ? run_checking_nans(arguments, options, solo)
                                     : run(arguments, options, {.solo = solo});
    ++finished_calls_;
    const bool wanted = !definition_.guarded() || results.back().item<bool>();
    if (definition_.guarded()) results.pop_back();
    if (wanted) commit();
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
    Rehearsed done{run(arguments, options, how), {}, std::move(watch.logs)};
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
      reads.add(stored.copies[rank].spare.slab, rank, data_of(by_rank[rank]));
    }
  }
  reads.finish();
  return values;
}

// Leaves the updates in the spare slabs.
std::vector<Array> Callable::run(const Arguments& arguments, const CallOptions& options,
                                 const Rehearsal& how) {
  const bool solo = how.solo;
  find_storage();
  binding_.bind(definition_, stored_, arguments, options, arrangement(solo));
  Variant& chosen = variant(options.outputs, binding_.slices > 1, how);
  binding_.check(chosen.compiled.requirements, options);
  move_variables(chosen, solo);

  add_inputs();
  for (int rank = 0; rank < binding_.team.size(); ++rank) complete_command(chosen, rank);
  add_updates(chosen);
  std::vector<Array> results = add_results(chosen);
  team_->run([&] { return deed(chosen, solo); }, spec_.name, solo);
  if (team_->hosts().several()) merge_results(team_->hosts(), results);
  return results;
}

// The values of sliced and of large inputs are taken on trust: each host has its own copy.
std::string Callable::deed(const Variant& variant, bool solo) const {
  constexpr std::size_t most_compared_bytes = std::size_t{64} << 10;
  std::vector<std::string> inputs;
  std::string batch;
  for (std::size_t i = 0; const Array& array : binding_.inputs) {
    const bool sliced = is_sliced(definition_.inputs()[i++]);
    const bool compared = !sliced && bytes_of(array) <= most_compared_bytes;
    inputs.push_back(
        cat(array.dtype(), array.shape(), compared ? digest(data_of(array), bytes_of(array)) : ""));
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

// A rank reads an input where it lies if it can. Otherwise its rows, and only those, are staged.
void Callable::add_inputs() {
  Resources& resources = team_->resources();
  const bool on_host = team_->crew().on_host();
  const Arrangement team = binding_.team;
  Picked batch = binding_.batch;
  if (team.size() > 1) batch.indices = stage_indices(resources, batch);
  for (int rank = 0; rank < team.size(); ++rank) team_->action<command::Call>(rank).sources.clear();

  for (std::size_t i = 0; i < binding_.inputs.size(); ++i) {
    const Array& array = binding_.inputs[i];
    const bool shared = in_arena(array);
    const bool sliced = is_sliced(definition_.inputs()[i]);
    if (shared) resources.pin(Access::data(array));
    std::byte* staged = nullptr;  // For all ranks or, if it is sliced, for those of one replica.
    for (int rank = 0; rank < team.size(); ++rank) {
      command::Source& source = team_->action<command::Call>(rank).sources.emplace_back();
      const bool readable = shared || (rank == 0 && on_host);
      std::byte*& data = source.slab.host.data = data_of(array);
      if (team.stage_of(rank) == 0 && sliced) staged = nullptr;
      if (!team_->hosts().is_here(rank)) continue;
      if (!sliced) {
        if (!readable)
          data = staged = staged != nullptr ? staged : resources.stage(data, bytes_of(array));
        continue;
      }
      const Picked rows = batch.part(share_of(batch.count, team.replicas, team.replica_of(rank)));
      const std::size_t each = row_bytes(array.dtype(), array.shape());
      const auto room = [&] {
        return resources.stage(
            detail::byte_count(DType::u8, Shape{rows.count, static_cast<std::int64_t>(each)}));
      };
      if (!readable) {
        if (staged == nullptr) rows.copy_rows(staged = room(), array);
        data = staged;
        continue;
      }
      source.offset = static_cast<std::size_t>(rows.first) * each;
      source.indices = rows.indices;
      if (rows.indices != nullptr && !on_host) source.staging = room();
    }
  }
}

void Callable::complete_command(Variant& variant, int rank) {
  auto& call = team_->action<command::Call>(rank);
  const Binding::Part& part = binding_.parts[rank];
  Program& program = variant.programs[variant.index_for(rank)];
  call.schedule = program.reference;
  call.random_key = call_key(team_->seed, ordinal_, finished_calls_);
  call.slices = binding_.slices;
  call.stages = binding_.team.stages;
  call.rows = binding_.rows;
  call.extents = part.extents;

  const std::int64_t* indices = nullptr;
  const auto variables = definition_.variables_read();
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const Stored::Copy& copy = stored_[i]->copies[rank];
    command::Source& source = call.sources.emplace_back(command::Source{copy.value.slab});
    if (!is_sliced(variables[i])) continue;
    if (indices == nullptr) indices = stage_indices(team_->resources(), part.variable_rows);
    source.offset = static_cast<std::size_t>(part.variable_rows.first) *
                    row_bytes(variables[i].dtype(), copy.shape);
    source.indices = indices;
  }

  key_.first = part.extents;
  key_.second.clear();
  for (const auto& source : call.sources)
    key_.second.push_back(source.needs_copy(team_->crew().on_host()));
  auto found = program.workspaces.find(key_);
  if (found == program.workspaces.end()) {
    check_assumptions(variant.compiled.requirements, part.extents);
    if (program.workspaces.size() >= most_workspaces) program.workspaces.clear();
    const Schedule& schedule = variant.compiled.schedules[variant.index_for(rank)];
    found =
        program.workspaces.emplace(key_, lay_out(schedule, key_.first, key_.second).bytes).first;
  }
  call.workspace = team_->workspace(rank, found->second);
}

void Callable::add_updates(const Variant& variant) {
  const auto& updates = definition_.updates();
  for (int rank = 0; rank < binding_.team.size(); ++rank) {
    auto& slabs = team_->action<command::Call>(rank).updates;
    slabs.assign(updates.size(), {});
    for (std::size_t i = 0; i < updates.size(); ++i) {
      Stored& stored = *stored_[updates[i].variable];
      if (!stored.is_held_by(rank)) continue;
      const std::size_t bytes = byte_count(definition_.variables()[updates[i].variable].dtype(),
                                           updates[i].dims, binding_.parts[rank].extents);
      slabs[i] = !variant.compiled.shared_updates[i] ? spare_of(*team_, stored, rank, bytes)
                 : rank == 0                         ? shared_spare_of(*team_, stored, bytes)
                                                     : stored.copies[rank].spare.slab;
    }
  }
}

std::vector<Array> Callable::add_results(const Variant& variant) {
  const int ranks = binding_.team.size();
  std::vector<Array> results;
  results.reserve(variant.compiled.results.size());
  for (const auto& [type, from_all_ranks] : variant.compiled.results) {
    Shape shape = binding_.parts[0].extents[type.dims];
    const std::size_t bytes = detail::byte_count(type.dtype, shape);
    const bool shared = from_all_ranks && ranks > 1;
    results.push_back(wrap(type.dtype, std::move(shape),
                           shared ? Arena::instance().allocate(bytes) : allocate(bytes), shared));
    if (team_->hosts().several()) std::fill_n(data_of(results.back()), bytes, std::byte{});
  }
  for (int rank = 0; rank < ranks; ++rank) {
    auto& addresses = team_->action<command::Call>(rank).results;
    addresses.clear();
    for (const Array& result : results)
      addresses.push_back(rank == 0 || result.is_shared() ? data_of(result) : nullptr);
  }
  return results;
}

// The one point at which a call takes effect. Nothing here can fail.
void Callable::commit() {
  const int ranks = binding_.team.size();
  std::ranges::transform(stored_, was_identical_.begin(), &Stored::identical);
  for (const auto& update : definition_.updates()) {
    Stored& stored = *stored_[update.variable];
    for (int rank = 0; rank < ranks; ++rank) {
      if (!stored.is_held_by(rank)) continue;
      Stored::Copy& copy = stored.copies[rank];
      std::swap(copy.value, copy.spare);
      std::ranges::transform(update.dims, copy.shape.begin(),
                             [&](Dim dim) { return binding_.parts[rank].extents[dim]; });
    }
    stored.identical =
        ranks == team_->size && update.same_on_all &&
        std::ranges::all_of(update.own_reads, [&](int read) { return was_identical_[read] != 0; });
  }
}

}  // namespace tutti::detail

namespace tutti {
namespace {

detail::Callable& checked(const std::shared_ptr<detail::Callable>& callable) {
  if (!callable) detail::fail("this Function is empty; make one with Team::function");
  return *callable;
}

}  // namespace

std::vector<Array> Function::operator()(const Arguments& inputs, const CallOptions& options) const {
  return checked(callable_).call(inputs, options, false);
}

std::vector<Array> Function::solo(const Arguments& inputs, const CallOptions& options) const {
  return checked(callable_).call(inputs, options, true);
}

std::uint64_t Function::finished_calls() const {
  return checked(callable_).exchange_finished_calls({});
}

void Function::set_finished_calls(std::uint64_t count) const {
  checked(callable_).exchange_finished_calls(count);
}

}  // namespace tutti
