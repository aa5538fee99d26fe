// Turning a bound call into one command for each rank.
#include <algorithm>

#include "device/philox.hpp"
#include "master/callable.hpp"
#include "master/transfer.hpp"

namespace tutti::detail {
namespace {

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

const std::int64_t* stage_indices(Resources& resources, const Picked& rows,
                                  std::optional<Group> users = {}) {
  if (rows.indices == nullptr) return nullptr;
  return reinterpret_cast<std::int64_t*>(resources.stage_copy(
      rows.indices, static_cast<std::size_t>(rows.count) * sizeof *rows.indices, users));
}

}  // namespace

// A rank reads an input where it lies if it can. Otherwise its rows, and only those, are staged.
void Callable::add_inputs() {
  Resources& resources = team_->resources();
  const bool on_cpu = team_->crew().on_cpu();
  const Mesh team = binding_.team;
  Picked batch = binding_.batch;
  if (team.size() > 1) batch.indices = stage_indices(resources, batch);
  for (int rank = 0; rank < team.size(); ++rank) team_->action<command::Call>(rank).sources.clear();

  for (std::size_t i = 0; i < binding_.inputs.size(); ++i) {
    const Array& array = binding_.inputs[i];
    const bool shared = in_arena(array);
    const bool sliced = is_sliced(definition_.inputs()[i]);
    if (shared && !sliced)
      resources.pin(Access::data(array), {data_of(array), bytes_of(array)}, Group::everyone());
    std::byte* staged = nullptr;  // For all ranks or, if it is sliced, for those of one replica.
    for (int rank = 0; rank < team.size(); ++rank) {
      command::Source& source = team_->action<command::Call>(rank).sources.emplace_back();
      const bool readable = shared || (rank == 0 && on_cpu);
      std::byte*& data = source.handle.host.data = data_of(array);
      if (team.stage_of(rank) == 0 && sliced) staged = nullptr;
      if (!team_->hosts().is_here(rank)) continue;
      if (!sliced) {
        if (!readable)
          data = staged = staged != nullptr
                              ? staged
                              : resources.stage_copy(data, bytes_of(array), Group::everyone());
        continue;
      }
      const Picked rows = batch.part(share_of(batch.count, team.replicas, team.replica_of(rank)));
      const std::size_t each = row_bytes(array.dtype(), array.shape());
      const auto bytes = [&] {
        return detail::byte_count(DType::u8, Shape{rows.count, static_cast<std::int64_t>(each)});
      };
      if (!readable) {
        const Group replica{team.rank_at(0, team.replica_of(rank)), 1, team.stages};
        if (staged == nullptr) rows.copy_rows(staged = resources.stage(bytes(), replica), array);
        data = staged;
        continue;
      }
      source.offset = static_cast<std::size_t>(rows.first) * each;
      source.indices = rows.indices;
      if (on_cpu) continue;
      // A GPU reads page-locked memory. If the batch is the whole array, the rank locks its own
      // rows. If it is picked from a data set, the rank copies its rows to a small block that stays
      // locked.
      if (rows.indices == nullptr && batch.count == array.shape()[0]) {
        resources.pin(Access::data(array), {data + source.offset, bytes()}, Group::of(rank));
      } else {
        source.staging = resources.stage(bytes(), Group::of(rank));
      }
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
    command::Source& source = call.sources.emplace_back(command::Source{copy.value.handle});
    if (!is_sliced(variables[i])) continue;
    if (indices == nullptr)
      indices = stage_indices(team_->resources(), part.variable_rows, Group::of(rank));
    source.offset = static_cast<std::size_t>(part.variable_rows.first) *
                    row_bytes(variables[i].dtype(), copy.shape);
    source.indices = indices;
    source.moves = binding_.slices > 1 || (copy.value && part.variable_rows.count != copy.shape[0]);
  }

  call.fill(key_, team_->crew().on_cpu());
  auto found = program.workspaces.find(key_);
  if (found == program.workspaces.end()) {
    check_assumptions(variant.compiled.requirements, part.extents);
    if (program.workspaces.size() >= most_workspaces) program.workspaces.clear();
    const Schedule& schedule = variant.compiled.schedules[variant.index_for(rank)];
    found =
        program.workspaces.emplace(key_, lay_out(schedule, key_.extents, key_.copied).bytes).first;
  }
  call.workspace = team_->workspace(rank, found->second);
}

void Callable::add_updates(const Variant& variant) {
  const auto& updates = definition_.updates();
  for (int rank = 0; rank < binding_.team.size(); ++rank) {
    auto& handles = team_->action<command::Call>(rank).updates;
    handles.assign(updates.size(), {});
    for (std::size_t i = 0; i < updates.size(); ++i) {
      Stored& stored = *stored_[updates[i].variable];
      if (!stored.is_held_by(rank)) continue;
      const std::size_t bytes = byte_count(definition_.variables()[updates[i].variable].dtype(),
                                           updates[i].dims, binding_.parts[rank].extents);
      handles[i] = !variant.compiled.sharded_updates[i] ? spare_of(*team_, stored, rank, bytes)
                   : rank == 0                          ? shared_spare_of(*team_, stored, bytes)
                                                        : stored.copies[rank].spare.handle;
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

}  // namespace tutti::detail
