#include "master/call/commands.hpp"

#include <algorithm>
#include <future>
#include <numeric>

#include "core/machine.hpp"
#include "core/storage.hpp"

namespace tutti::detail {

bool in_arena(const Array& array) {
  return array.is_shared() && Arena::instance().contains(data_of(array));
}

const std::int64_t* stage_indices(DeviceMemory& memory, const RowSelection& rows,
                                  std::optional<Group> users) {
  if (rows.indices == nullptr) return nullptr;
  return reinterpret_cast<std::int64_t*>(memory.stage_copy(
      rows.indices, static_cast<std::size_t>(rows.count) * sizeof *rows.indices, users));
}

namespace {

// Every rank reads all of this input: where it lies if it can, and else from one staged copy.
void add_whole_input(const CallBuilder& builder, const Array& array) {
  DeviceMemory& memory = builder.runtime.memory();
  const bool shared = in_arena(array);
  if (shared) memory.pin(Access::data(array), {data_of(array), bytes_of(array)}, Group::everyone());
  std::byte* staged = nullptr;
  for (int rank = 0; rank < builder.binding.mesh.size(); ++rank) {
    const bool in_place =
        shared || memory.reads_private_memory(rank) || !builder.runtime.cluster().is_here(rank);
    if (!in_place && staged == nullptr)
      staged = memory.stage_copy(data_of(array), bytes_of(array), Group::everyone());
    builder.call_of(rank).sources.emplace_back().handle.bytes.data =
        in_place ? data_of(array) : staged;
  }
}

// One core copies far more slowly than a GPU reads, so a large machine lends a few.
void stage_rows(const RowSelection& rows, const Array& array, std::int64_t row_bytes,
                std::byte* to) {
  constexpr std::int64_t bytes_per_thread = 4 << 20;
  static const std::int64_t most_threads = std::min(usable_cores() / 2, 8);
  const auto threads = static_cast<int>(
      std::min({rows.count * row_bytes / bytes_per_thread, rows.count, most_threads}));
  if (threads <= 1) return rows.copy_rows(to, array);
  std::vector<std::future<void>> copies(threads);
  for (int i = 0; i < threads; ++i) {
    copies[i] = std::async([&, share = share_of(rows.count, threads, i)] {
      rows.part(share).copy_rows(to + share.first * row_bytes, array);
    });
  }
  for (std::future<void>& copy : copies) copy.get();
}

// Each rank reads its replica's share of `batch`: where it lies if it can, and else from a staged
// copy of just those rows, which the stages of the replica share.
void add_sliced_input(const CallBuilder& builder, const Array& array, const RowSelection& batch) {
  DeviceMemory& memory = builder.runtime.memory();
  const Mesh mesh = builder.binding.mesh;
  const bool shared = in_arena(array);
  const auto each = static_cast<std::int64_t>(row_bytes(array.dtype(), array.shape()));
  std::byte* staged = nullptr;
  Share share{0, 0};
  for (int rank = 0; rank < mesh.size(); ++rank) {
    command::Source& source = builder.call_of(rank).sources.emplace_back();
    source.handle.bytes.data = data_of(array);
    const int replica = mesh.replica_of(rank);
    if (mesh.stage_of(rank) == 0) {
      staged = nullptr;
      share = {share.first + share.count, builder.binding.batch.rows[replica]};
    }
    if (!builder.runtime.cluster().is_here(rank)) continue;
    const RowSelection own = batch.part(share);
    const std::size_t bytes = byte_count(DType::u8, std::array{own.count, each});
    if (shared || memory.reads_private_memory(rank)) {
      source.offset = static_cast<std::size_t>(own.first * each);
      source.indices = own.indices;
      memory.prepare_rows(source, array, rank, bytes,
                          own.indices == nullptr && batch.count == array.shape()[0]);
      continue;
    }
    if (staged == nullptr) {
      staged = memory.stage_batch(bytes, Group{mesh.rank_at(0, replica), 1, mesh.stages});
      stage_rows(own, array, each, staged);
    }
    source.handle.bytes.data = staged;
  }
}

// In the shared plan, an input as all the host's ranks read it. `rows` are the host's.
command::Source shared_input(const CallBuilder& builder, std::size_t index, Share rows,
                             bool alone) {
  DeviceMemory& memory = builder.runtime.memory();
  const Array& array = builder.binding.inputs[index];
  const bool in_place = alone || in_arena(array);
  command::Source source;
  source.handle.bytes.data = data_of(array);
  if (!is_sliced(builder.function.inputs()[index])) {
    if (!in_place) source.handle.bytes.data = memory.stage_copy(data_of(array), bytes_of(array));
    return source;
  }
  const RowSelection own = builder.binding.batch.rows_of(builder.function, index).part(rows);
  const std::size_t each = row_bytes(array.dtype(), array.shape());
  if (in_place) {
    source.offset = own.first * each;
    source.indices = alone ? own.indices : stage_indices(memory, own);
  } else {
    source.handle.bytes.data =
        memory.stage(byte_count(DType::u8, std::array{own.count, static_cast<std::int64_t>(each)}));
    own.copy_rows(source.handle.bytes.data, array);
  }
  return source;
}

// A variable as one rank reads it. All that have indices have the same ones, so `indices` keeps
// their staged copy from one variable to the next.
command::Source variable_source(const CallBuilder& builder, std::size_t i, int rank,
                                const std::int64_t*& indices) {
  const Binding& binding = builder.binding;
  const StoredVariable::Copy& copy = binding.variables[i]->copies[rank];
  const Shared& variable = builder.function.variables()[i];
  command::Source source{copy.value.handle};
  if (!is_sliced(variable)) return source;
  source.moves = binding.slices > 1;
  if (binding.batch.uses[i].fetched) {
    source.handle = builder.batch_buffers.old_rows(i, rank);
    return source;
  }
  const RowSelection& own = binding.batch.uses[i].local[rank];
  if (indices == nullptr) indices = stage_indices(builder.runtime.memory(), own, Group::of(rank));
  source.offset = static_cast<std::size_t>(own.first) * row_bytes(variable.dtype(), copy.shape);
  source.indices = own.indices != nullptr ? indices : nullptr;
  source.moves |= copy.value && own.count != copy.shape[0];
  return source;
}

// Works out how the copies of a variable will relate after an update that may make them differ.
Consistency consistency_after(const Definition& function, const Binding& binding,
                              const Definition::Updated& update) {
  // Each replica computes one value, which all its stages share. That is the whole story unless the
  // update builds on copies that differed in some other pattern.
  const Consistency before = binding.variables[update.variable]->consistency;
  const bool builds_on_own =
      update.variable < std::ssize(function.variables_read()) && !before.identical;
  if (!builds_on_own || before.repeats == binding.mesh.stages) return {false, binding.mesh.stages};
  return {false, update.same_on_all ? before.repeats : Consistency::entangled};
}

}  // namespace

void CallBuilder::claim_in_place(Transaction& transaction, Sharing sharing) {
  const Compiled& compiled = executable.compiled;
  for (std::size_t i = 0; compiled.commits_in_place && i < function.updates().size(); ++i) {
    if (compiled.in_place_updates[i])
      transaction.claim(*binding.variables[function.updates()[i].variable],
                        sharing || compiled.sharded_updates[i]);
  }
}

void CallBuilder::add_inputs() {
  const std::int64_t* indices = nullptr;  // In the arena, where every rank can read them.
  for (int rank = 0; rank < binding.mesh.size(); ++rank) call_of(rank).sources.clear();
  for (std::size_t i = 0; i < binding.inputs.size(); ++i) {
    if (!is_sliced(function.inputs()[i])) {
      add_whole_input(*this, binding.inputs[i]);
      continue;
    }
    RowSelection batch = binding.batch.rows_of(function, i);
    if (batch.indices != nullptr && binding.mesh.size() > 1) {
      if (indices == nullptr) indices = stage_indices(runtime.memory(), batch);
      batch.indices = indices;
    }
    add_sliced_input(*this, binding.inputs[i], batch);
  }
}

void CallBuilder::add_variables() {
  for (int rank = 0; rank < binding.mesh.size(); ++rank) {
    const std::int64_t* indices = nullptr;
    for (std::size_t i = 0; i < function.variables_read().size(); ++i)
      call_of(rank).sources.push_back(variable_source(*this, i, rank, indices));
  }
}

void CallBuilder::add_shared(Sharing sharing, std::uint64_t random_key, Transaction& transaction) {
  const Topology topology = runtime.cluster().topology();
  const int first = runtime.cluster().first_rank();
  command::Call& call = call_of(first);
  call.schedule = executable.schedule_for(first);
  call.random_key = random_key;
  call.slices = binding.slices;
  call.stages = 1;
  call.rows = binding.host_rows;
  call.sharing = sharing;
  call.host = topology.host;
  binding.host_extents(call.extents, call.host);

  call.sources.clear();
  const Share rows{std::reduce(call.rows.begin(), call.rows.begin() + call.host),
                   call.rows[call.host]};
  for (std::size_t i = 0; i < binding.inputs.size(); ++i)
    call.sources.push_back(shared_input(*this, i, rows, sharing.ranks == 1));
  call.parts.clear();
  for (std::size_t i = 0; i < function.variables_read().size(); ++i) {
    const bool in_parts = is_sliced(function.variables()[i]);
    for (int rank = first; in_parts && topology.is_here(rank); ++rank) {
      const std::int64_t* indices = nullptr;
      call.parts.push_back({static_cast<int>(call.sources.size()),
                            variable_source(*this, i, rank, indices), binding.batch.rows[rank]});
    }
    call.sources.push_back(
        in_parts ? command::Source{.handle = {}, .in_parts = true}
                 : command::Source{binding.variables[i]->copies.as_one().value.handle});
  }

  call.updates.clear();
  std::array<std::int64_t, max_axes> room{};
  for (const Definition::Updated& update : function.updates()) {
    StoredVariable& stored = *binding.variables[update.variable];
    const auto shape = std::span(room).first(update.dims.size());
    std::ranges::transform(update.dims, shape.begin(), [&](Dim dim) { return call.extents[dim]; });
    call.updates.push_back(executable.compiled.in_place_updates[call.updates.size()]
                               ? stored.copies[first].value.handle
                               : transaction.reserve_shared(
                                     stored, function.variables()[update.variable].dtype(), shape));
    transaction.declare(stored, {.identical = true});
  }
}

void CallBuilder::add_schedules(std::uint64_t random_key) {
  for (int rank = 0; rank < binding.mesh.size(); ++rank) {
    command::Call& call = call_of(rank);
    call.schedule = executable.schedule_for(rank);
    call.random_key = random_key;
    call.slices = binding.slices;
    call.stages = binding.mesh.stages;
    call.rows = binding.batch.rows;
    call.sharing = {};
    call.parts.clear();
    call.extents = binding.extents[rank];
  }
}

void CallBuilder::add_updates(Transaction& transaction) {
  const auto& updates = function.updates();
  for (int rank = 0; rank < binding.mesh.size(); ++rank)
    call_of(rank).updates.assign(updates.size(), {});
  function.replication().evaluate(
      [&](int variable) { return binding.variables[variable]->consistency.identical; },
      [&](Symbol symbol) {
        return std::ranges::all_of(binding.extents, [&](const Extents& extents) {
          return extents[symbol] == binding.extents[0][symbol];
        });
      });
  std::array<std::int64_t, max_axes> room{};
  for (std::size_t i = 0; i < updates.size(); ++i) {
    if (binding.batch.uses[updates[i].variable].written_back) {
      for (int rank = 0; rank < binding.mesh.size(); ++rank)
        call_of(rank).updates[i] = batch_buffers.new_rows(updates[i].variable, rank);
      continue;
    }
    StoredVariable& stored = *binding.variables[updates[i].variable];
    const DType dtype = function.variables()[updates[i].variable].dtype();
    const auto shape = std::span(room).first(updates[i].dims.size());
    for (int rank = 0; rank < binding.mesh.size(); ++rank) {
      if (!stored.is_owned_by(rank)) continue;
      const Extents& extents = binding.extents[rank];
      std::ranges::transform(updates[i].dims, shape.begin(), [&](Dim dim) { return extents[dim]; });
      BufferHandle& target = call_of(rank).updates[i];
      if (executable.compiled.in_place_updates[i]) {
        target = stored.copies[rank].value.handle;
      } else if (!executable.compiled.sharded_updates[i]) {
        target = transaction.reserve(stored, rank, dtype, shape);
      } else {  // Each rank writes its shard of one buffer.
        target =
            rank == 0 ? transaction.reserve_shared(stored, dtype, shape) : call_of(0).updates[i];
      }
    }
    transaction.declare(stored, function.replication().is_equal(i)
                                    ? Consistency{.identical = true}
                                    : consistency_after(function, binding, updates[i]));
  }
}

MemoryUse CallBuilder::size_workspaces(Sharing sharing) {
  const int first = sharing ? runtime.cluster().first_rank() : 0;
  MemoryUse here;
  for (int rank = first; rank < (sharing ? first + 1 : binding.mesh.size()); ++rank) {
    const MemoryUse use =
        executable.workspace(call_of(rank), rank, !runtime.memory().traits.asynchronous);
    call_of(rank).workspace.bytes.size = use.total();
    if (!runtime.cluster().is_here(rank)) continue;
    here.gradients += use.gradients;
    here.activations += use.activations;
  }
  return here;
}

void CallBuilder::add_workspaces(Sharing sharing) {
  const int first = sharing ? runtime.cluster().first_rank() : 0;
  for (int rank = first; rank < (sharing ? first + 1 : binding.mesh.size()); ++rank) {
    BufferHandle& workspace = call_of(rank).workspace;
    workspace = runtime.memory().workspace(rank, workspace.bytes.size);
  }
}

// A result lies in the arena only if workers write parts of it. Otherwise the master writes it all.
std::vector<Array> CallBuilder::add_results(Cluster::Merge& merge, Sharing sharing) {
  std::vector<Array> results;
  results.reserve(executable.compiled.results.size());
  for (const auto& [type, from_all_ranks] : executable.compiled.results) {
    Shape shape = binding.extents[0][type.dims];
    const std::size_t bytes = byte_count(type.dtype, shape);
    const bool shared = from_all_ranks && (sharing ? sharing.ranks : binding.mesh.size()) > 1;
    results.push_back(wrap(type.dtype, std::move(shape),
                           shared ? Arena::instance().allocate(bytes) : allocate(bytes), shared));
    runtime.cluster().add_to_merge(merge, {data_of(results.back()), bytes});
  }
  const int first = sharing ? runtime.cluster().first_rank() : 0;
  for (int rank = first; rank < (sharing ? first + 1 : binding.mesh.size()); ++rank) {
    auto& addresses = call_of(rank).results;
    addresses.clear();
    for (const Array& result : results)
      addresses.push_back(rank == first || result.is_shared() ? data_of(result) : nullptr);
  }
  return results;
}

}  // namespace tutti::detail
