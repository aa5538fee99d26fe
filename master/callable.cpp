#include "master/callable.hpp"

#include <algorithm>

#include "device/philox.hpp"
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

}  // namespace

Callable::Callable(std::shared_ptr<TeamState> team, const FunctionSpec& spec)
    : team_(std::move(team)),
      name_(spec.name),
      definition_(spec),
      was_identical_(definition_.variables().size()) {}

void Callable::enroll(const std::shared_ptr<Callable>& self) {
  std::erase_if(team_->functions, [](const auto& function) { return function.expired(); });
  team_->functions.push_back(self);
  ordinal_ = team_->functions_made++;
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

command::ScheduleRef Callable::prepare() {
  find_storage();
  return variant({}, false).reference;
}

std::string Callable::describe() const {
  std::vector<std::string> inputs;
  for (const Expr& input : definition_.inputs())
    inputs.push_back(cat(title_of(input), ": ", Type{input.dtype(), input.dims()}));
  return cat(name_.empty() ? cat('#', ordinal_) : name_, ' ', inputs, ": ",
             counted(definition_.output_count(), "output"), ", ",
             counted(definition_.updates().size(), "update"), ", ",
             counted(finished_calls_, "call"));
}

Callable::Variant& Callable::variant(const std::vector<int>& outputs, bool several_slices) {
  auto& variants = variants_[several_slices];
  if (const auto found = variants.find(outputs); found != variants.end()) return found->second;
  for (const int output : outputs) {
    if (output < 0 || output >= definition_.output_count()) {
      fail("`outputs` asks for number ", output, ", but the function has ",
           counted(definition_.output_count(), "output"));
    }
  }
  Variant made;
  made.compiled = definition_.compile(outputs, {several_slices, !team_->crew().on_host()},
                                      team_->device != DeviceKind::reference);
  Writer writer;
  writer(made.compiled.schedule);
  made.bytes = Arena::instance().allocate(writer.bytes().size());
  copy_bytes(made.bytes.get(), writer.bytes().data(), writer.bytes().size());
  made.ticket = team_->resources().ledger().issue();
  made.reference = {*made.ticket,
                    {static_cast<std::byte*>(made.bytes.get()), writer.bytes().size()}};
  if (variants.size() >= most_variants) variants.clear();
  return variants.emplace(outputs, std::move(made)).first->second;
}

std::vector<Array> Callable::call(const Arguments& arguments, const CallOptions& options,
                                  bool solo) {
  const TeamState::Turn turn(*team_);
  // The binding must not keep the caller's arrays alive.
  const auto let_go = [](Binding* binding) {
    for (Array& input : binding->inputs) Access::data(input).reset();
  };
  const std::unique_ptr<Binding, decltype(let_go)> guard(&binding_, let_go);
  try {
    return run(arguments, options, solo);
  } catch (const WorkerLost&) {
    throw;
  } catch (const WorkerError& error) {
    if (!team_->crew().on_host()) team_->drop_workspaces();  // One may be too large to allocate.
    throw WorkerError(error.rank(), name_.empty() ? error.what() : cat(name_, ": ", error.what()));
  } catch (const Error& error) {
    fail(name_.empty() ? "" : name_ + ": ", error.what());
  } catch (const std::bad_alloc&) {
    fail("out of memory while preparing a call");
  }
}

std::vector<Array> Callable::run(const Arguments& arguments, const CallOptions& options,
                                 bool solo) {
  const int ranks = solo ? 1 : team_->size;
  find_storage();
  binding_.bind(definition_, stored_, arguments, options, ranks);
  Variant& chosen = variant(options.outputs, binding_.slices > 1);
  binding_.check(chosen.compiled.requirements, options);

  add_inputs(ranks);
  for (int rank = 0; rank < ranks; ++rank) complete_command(chosen, rank);
  std::vector<Array> results = add_results(chosen, ranks);
  solo ? team_->run_on_master() : team_->run();
  ++finished_calls_;
  const bool wanted = !definition_.guarded() || results.back().item<bool>();
  if (definition_.guarded()) results.pop_back();
  if (wanted) commit(ranks);
  return results;
}

// A rank reads an input where it lies if it can. Otherwise its rows, and only those, are staged.
void Callable::add_inputs(int ranks) {
  Resources& resources = team_->resources();
  const bool on_host = team_->crew().on_host();
  Picked batch = binding_.batch;
  if (ranks > 1) batch.indices = stage_indices(resources, batch);
  for (int rank = 0; rank < ranks; ++rank) team_->action<command::Call>(rank).sources.clear();

  for (std::size_t i = 0; i < binding_.inputs.size(); ++i) {
    const Array& array = binding_.inputs[i];
    const bool shared = in_arena(array);
    if (shared) resources.pin(Access::data(array));
    std::byte* whole = shared ? data_of(array) : nullptr;
    for (int rank = 0; rank < ranks; ++rank) {
      command::Source& source = team_->action<command::Call>(rank).sources.emplace_back();
      const bool readable = shared || (rank == 0 && on_host);
      std::byte*& data = source.slab.host.data = data_of(array);
      if (!is_sliced(definition_.inputs()[i])) {
        if (readable) continue;
        data = whole = whole != nullptr ? whole : resources.stage(data, bytes_of(array));
        continue;
      }
      const Picked rows = batch.part(share_of(batch.count, ranks, rank));
      const std::size_t each = row_bytes(array.dtype(), array.shape());
      const auto room = [&] {
        return resources.stage(
            detail::byte_count(DType::u8, Shape{rows.count, static_cast<std::int64_t>(each)}));
      };
      if (!readable) {
        rows.copy_rows(data = room(), array);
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
  call.schedule = variant.reference;
  call.random_key = call_key(team_->seed, ordinal_, finished_calls_);
  call.slices = binding_.slices;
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
  auto found = variant.workspaces.find(key_);
  if (found == variant.workspaces.end()) {
    check_assumptions(variant.compiled.requirements, part.extents);
    if (variant.workspaces.size() >= most_workspaces) variant.workspaces.clear();
    found = variant.workspaces
                .emplace(key_, lay_out(variant.compiled.schedule, key_.first, key_.second).bytes)
                .first;
  }
  call.workspace = team_->workspace(rank, found->second);

  call.updates.clear();
  for (const auto& update : definition_.updates()) {
    const std::size_t bytes =
        byte_count(definition_.variables()[update.variable].dtype(), update.dims, part.extents);
    call.updates.push_back(spare_of(*team_, stored_[update.variable]->copies[rank], bytes));
  }
}

std::vector<Array> Callable::add_results(const Variant& variant, int ranks) {
  std::vector<Array> results;
  results.reserve(variant.compiled.results.size());
  for (const auto& [type, from_all_ranks] : variant.compiled.results) {
    Shape shape = binding_.parts[0].extents[type.dims];
    const std::size_t bytes = detail::byte_count(type.dtype, shape);
    const bool shared = from_all_ranks && ranks > 1;
    results.push_back(wrap(type.dtype, std::move(shape),
                           shared ? Arena::instance().allocate(bytes) : allocate(bytes), shared));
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
void Callable::commit(int ranks) {
  std::ranges::transform(stored_, was_identical_.begin(), &Stored::identical);
  for (const auto& update : definition_.updates()) {
    Stored& stored = *stored_[update.variable];
    for (int rank = 0; rank < ranks; ++rank) {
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
