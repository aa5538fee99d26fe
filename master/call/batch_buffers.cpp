#include "master/call/batch_buffers.hpp"

#include <algorithm>

#include "core/storage.hpp"

namespace tutti::detail {
namespace {

constexpr std::size_t largest_kept_batch_buffer = std::size_t{64} << 20;

// Finds the rows that `chosen` names by their numbers in the whole variable.
RowList locate_rows(const StoredVariable& stored, const RowSelection& chosen) {
  std::vector<std::int64_t> starts{0};  // By rank, and then the total.
  for (const Shape& shape : stored.shapes()) starts.push_back(starts.back() + shape[0]);
  RowList list;
  for (std::int64_t done = 0; done < chosen.count;) {
    const std::int64_t row = chosen.indices != nullptr ? chosen.indices[done] : chosen.first + done;
    const auto rank = static_cast<int>(std::ranges::upper_bound(starts, row) - starts.begin()) - 1;
    const std::int64_t count =
        chosen.indices != nullptr ? 1 : std::min(chosen.count - done, starts[rank + 1] - row);
    list.append(rank, row - starts[rank], count);
    done += count;
  }
  return list;
}

// Where a variable holds the batch's rows, in the order of the batch.
RowList rows_in_variable(const Binding& binding, std::size_t variable) {
  const Batch::Use& use = binding.batch.uses[variable];
  if (use.chosen_by == Batch::Option::batch)
    return locate_rows(*binding.variables[variable], binding.batch.chosen);
  RowList list;
  for (int rank = 0; const RowSelection& own : use.local) {
    if (own.indices == nullptr) list.append(rank, own.first, own.count);
    for (std::int64_t i = 0; own.indices != nullptr && i < own.count; ++i)
      list.append(rank, own.indices[i], 1);
    ++rank;
  }
  return list;
}

// The batch as the call sees it: each rank's rows are consecutive, in a buffer of their own.
RowMover::Side batch_side(const Binding& binding, std::span<const DeviceBuffer> buffers) {
  RowMover::Side side;
  for (int rank = 0; const DeviceBuffer& buffer : buffers) {
    side.rows.append(rank, 0, binding.batch.rows[rank]);
    side.buffers.push_back(buffer.handle);
    ++rank;
  }
  return side;
}

void fit_to_batch(std::vector<DeviceBuffer>& buffers, const BatchBuffers::Call& call,
                  std::size_t each) {
  buffers.resize(call.binding.mesh.size());
  for (int rank = 0; DeviceBuffer & buffer : buffers) {
    const std::size_t bytes = byte_count(
        DType::u8, std::array{call.binding.batch.rows[rank], static_cast<std::int64_t>(each)});
    if (!buffer || buffer.size() != bytes) {
      buffer = {};  // It is freed first, so that the two never need memory at once.
      buffer = call.runtime.memory().allocate(rank, bytes);
    }
    ++rank;
  }
}

// An update of only some rows must leave the shape of a row as it is.
void require_same_rows(const BatchBuffers::Call& call, const Definition::Updated& update) {
  const Shape whole = call.binding.variables[update.variable]->joined_shape(Join::concat);
  for (const Extents& extents : call.binding.extents) {
    const Shape next = extents[update.dims];
    if (std::equal(next.begin() + 1, next.end(), whole.begin() + 1)) continue;
    fail("the variable ", cite(call.function.variables()[update.variable]), " has the shape ",
         whole, ", so an update of only some of its rows cannot have the shape ", next,
         "; update all its rows, or scatter it anew");
  }
}

// Reserves the next value of a variable of which only the batch's rows change. The ranks that hold
// none of those keep their buffers.
RowMover::Side patched_side(const Binding& binding, std::size_t variable, std::size_t each,
                            Transaction& transaction, RowMover& mover) {
  StoredVariable& stored = *binding.variables[variable];
  RowMover::Side side{rows_in_variable(binding, variable),
                      std::vector<BufferHandle>(stored.copies.size())};
  std::vector<std::vector<Share>> changed(stored.copies.size());
  for (const auto& [rank, first, count] : side.rows.runs) changed[rank].push_back({first, count});
  for (int rank = 0; rank < std::ssize(changed); ++rank) {
    if (changed[rank].empty()) continue;
    const auto [buffer, outdated] =
        transaction.reserve_rows(stored, rank, std::move(changed[rank]));
    mover.copy_on(rank, stored.copies[rank].value.handle, buffer, each, outdated);
    side.buffers[rank] = buffer;
  }
  return side;
}

// Reserves the next value of a variable that a solo call replaces. Each rank gets as many rows as
// it had if their total is the same, and else an even share.
RowMover::Side replaced_side(StoredVariable& stored, Shape shape, Transaction& transaction) {
  const std::int64_t total = shape[0];
  const auto ranks = static_cast<int>(stored.copies.size());
  const bool as_before = stored.total_rows() == total;
  RowMover::Side side;
  for (int rank = 0; rank < ranks; ++rank) {
    shape[0] = as_before ? stored.copies[rank].shape[0] : share_of(total, ranks, rank).count;
    side.rows.append(rank, 0, shape[0]);
    side.buffers.push_back(transaction.reserve(stored, rank, stored.variable().dtype(), shape));
  }
  return side;
}

}  // namespace

void BatchBuffers::fetch(const Call& call) {
  const Binding& binding = call.binding;
  if (!binding.batch.moves_rows) return;
  const std::vector<Shared>& variables = call.function.variables();
  old_.resize(variables.size());
  new_.resize(variables.size());
  for (const Definition::Updated& update : call.function.updates()) {
    const Batch::Use& use = binding.batch.uses[update.variable];
    if (!use.written_back) continue;
    if (use.chosen_by != Batch::Option::none) require_same_rows(call, update);
    fit_to_batch(new_[update.variable], call,
                 row_bytes(variables[update.variable].dtype(), binding.extents[0][update.dims]));
  }

  RowMover mover(call.runtime, scratch_);
  std::vector<Shared> fetched;
  for (const std::size_t i : call.function.sliced_variables()) {
    if (!binding.batch.uses[i].fetched) continue;
    const StoredVariable& stored = *binding.variables[i];
    const std::size_t each = row_bytes(variables[i].dtype(), stored.joined_shape(Join::concat));
    fit_to_batch(old_[i], call, each);
    RowMover::Side held{rows_in_variable(binding, i), {}};
    for (std::size_t rank = 0; rank < stored.copies.size(); ++rank)
      held.buffers.push_back(stored.copies[rank].value.handle);
    mover.move(held, batch_side(binding, old_[i]), each);
    fetched.push_back(variables[i]);
  }
  if (fetched.empty()) return;
  const auto quote = [](const Shared& variable) { return cat('\'', variable.name(), '\''); };
  mover.run(
      [&] {
        return cat("fetches ", binding.batch.chosen, binding.batch.describe_local_rows(), " of ",
                   summary(fetched, quote), " for ", counted(binding.mesh.size(), "worker"));
      },
      call.cancel);
}

void BatchBuffers::write_back(const Call& call, Transaction& transaction) {
  const Binding& binding = call.binding;
  if (!binding.batch.moves_rows) return;
  RowMover mover(call.runtime, scratch_);
  bool any = false;
  for (const Definition::Updated& update : call.function.updates()) {
    const Batch::Use& use = binding.batch.uses[update.variable];
    if (!use.written_back) continue;
    StoredVariable& stored = *binding.variables[update.variable];
    const Shape shape = binding.extents[0][update.dims];
    const std::size_t each = row_bytes(stored.variable().dtype(), shape);
    const RowMover::Side next =
        use.chosen_by == Batch::Option::none
            ? replaced_side(stored, shape, transaction)
            : patched_side(binding, update.variable, each, transaction, mover);
    mover.move(batch_side(binding, new_[update.variable]), next, each);
    transaction.declare(stored, {});
    any = true;
  }
  // The hosts have just agreed on the call, and with it on the rows.
  if (any) mover.run([] { return "writes back the rows of a batch"; }, call.cancel);
}

void BatchBuffers::trim() noexcept {
  const auto trim_each = [](ByRank& buffers) {
    for (DeviceBuffer& buffer : buffers) {
      if (buffer.size() > largest_kept_batch_buffer) buffer = {};
    }
  };
  std::ranges::for_each(old_, trim_each);
  std::ranges::for_each(new_, trim_each);
  trim_each(scratch_);
}

}  // namespace tutti::detail
