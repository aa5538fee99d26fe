#include "master/variables/transaction.hpp"

#include <algorithm>

#include "core/storage.hpp"
#include "device/draw.hpp"
#include "master/variables/views.hpp"

namespace tutti::detail {

Transaction::Transaction(Runtime& runtime, std::size_t variables) : runtime_(runtime) {
  values_.reserve(variables);
  declarations_.reserve(variables);
}

DeviceMemory::Upload Transaction::upload(StoredVariable& variable, int rank, DType dtype,
                                         const Shape& shape, Group readers) {
  if (shape != variable.copies[rank].shape) refuse_while_viewed(variable, "change the shape of");
  DeviceMemory& memory = runtime_.memory();
  if (!uploads_) uploads_ = memory.begin_transfers();
  const std::size_t bytes = byte_count(dtype, shape);
  auto made = runtime_.cluster().is_here(rank) ? memory.upload(*uploads_, rank, bytes, readers)
                                               : DeviceMemory::Upload{memory.allocate(rank, bytes)};
  values_.push_back({&variable, rank, shape, made.buffer});
  return made;
}

void Transaction::set(StoredVariable& variable, int rank, const Array& value) {
  rank = variable.owner(rank);
  std::byte* to = upload(variable, rank, value.dtype(), value.shape(), Group::of(rank)).contents;
  if (to != nullptr) copy_bytes(to, data_of(value), bytes_of(value));
  const auto stands_for = static_cast<int>(std::ranges::count(variable.owners, rank));
  declare(variable, variable.owners.empty() ? variable.consistency.after_partial_write()
                                            : Consistency{false, stands_for});
}

std::byte* Transaction::upload_to_owners(StoredVariable& variable, DType dtype,
                                         const Shape& shape) {
  DeviceMemory::Upload first;  // That of the first owner on this host.
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    if (!variable.is_owned_by(rank)) continue;
    if (!runtime_.cluster().is_here(rank)) {
      upload(variable, rank, dtype, shape, {});
    } else if (first.contents == nullptr) {
      first = upload(variable, rank, dtype, shape, Group::everyone());
    } else {
      values_.push_back(
          {&variable, rank, shape, runtime_.memory().replicate(*uploads_, first, rank)});
    }
  }
  declare(variable, {.identical = true});
  return first.contents;
}

void Transaction::broadcast(StoredVariable& variable, const Array& value) {
  const Array common = runtime_.cluster().broadcast(variable.name(), value);
  if (std::byte* to = upload_to_owners(variable, common.dtype(), common.shape()))
    copy_bytes(to, data_of(common), bytes_of(common));
}

void Transaction::draw(StoredVariable& variable, const Recipe& recipe) {
  constexpr std::size_t least_shared_bytes = 256 << 10;  // Less is not worth waking the workers.
  const DType dtype = variable.variable().dtype();
  const auto describe = [&] {
    return cat("gives '", variable.name(), "' a value of ", dtype, recipe.shape);
  };
  runtime_.cluster().agree(describe);
  const Distribution from = runtime_.cluster().gather(recipe.distribution)[0];
  std::byte* to = upload_to_owners(variable, dtype, recipe.shape);
  const std::size_t bytes = byte_count(dtype, recipe.shape);
  const Bytes value{to, to != nullptr ? bytes : 0};
  if (bytes < least_shared_bytes) return detail::draw(from, {value.data, value.size});
  for (int rank = 0; rank < runtime_.size(); ++rank)
    runtime_.action<command::Draw>(rank) = {from, value};
  runtime_.run(describe);
}

void Transaction::upload_rows(StoredVariable& variable, int rank, const Array& value,
                              const RowSelection& rows) {
  Shape shape = value.shape();
  shape[0] = rows.count;
  std::byte* to = upload(variable, rank, value.dtype(), shape, Group::of(rank)).contents;
  if (to != nullptr) rows.copy_rows(to, value);
}

void Transaction::scatter(StoredVariable& variable, const Array& value,
                          std::optional<RowSelection> rows) {
  const RowSelection all = rows.value_or(RowSelection{0, value.shape()[0]});
  runtime_.cluster().agree([&] {
    return cat("scatters ", all, " (data ", all.digest_of(value), ") to '", variable.name(), '\'');
  });
  for (int rank = 0; rank < runtime_.size(); ++rank)
    upload_rows(variable, rank, value, all.part(share_of(all.count, runtime_.size(), rank)));
  declare(variable, {}, Owners());
}

void Transaction::scatter_shard(StoredVariable& variable, const Array& shard,
                                std::span<const std::int64_t> host_rows) {
  const Topology topology = runtime_.cluster().topology();
  for (int rank = 0; rank < runtime_.size(); ++rank) {
    const int host = topology.host_of(rank);
    const Share rows =
        share_of(host_rows[host], topology.ranks_on(host), rank - topology.starts[host]);
    upload_rows(variable, rank, shard, {rows.first, rows.count});
  }
  declare(variable, {}, Owners());
}

void Transaction::copy(StoredVariable& variable, int from, int to) {
  const StoredVariable::Copy& source = variable.copy_for(from);
  const DeviceBuffer buffer = runtime_.memory().allocate(to, source.value.size());
  send({variable.owner(from), source.value.handle}, {to, buffer.handle}, buffer.size());
  values_.push_back({&variable, to, source.shape, buffer});
}

void Transaction::send(const Endpoint& from, const Endpoint& to, std::size_t bytes) {
  sends_.resize(runtime_.size());
  sends_[from.rank].sends.push_back({from.handle, from.offset, bytes, to.rank});
  sends_[to.rank].receives.push_back({to.handle, to.offset, bytes, from.rank});
}

// A spare that has other owners is shared with another rank, and may even be its present value.
BufferHandle Transaction::spare_of(StoredVariable::Copy& copy, int rank, std::size_t bytes) {
  copy.outdated_rows.reset();
  if (!copy.spare || copy.spare.size() != bytes || copy.spare.owner.use_count() > 1) {
    copy.spare = {};  // It is freed first, so that the two never need memory at once.
    copy.spare = runtime_.memory().allocate(rank, bytes);
  }
  return copy.spare.handle;
}

BufferHandle Transaction::spare(StoredVariable& variable, int rank, std::size_t bytes) {
  return spare_of(variable.copies.own(rank), rank, bytes);
}

void Transaction::swap_in_spare(StoredVariable& variable, int rank,
                                std::span<const std::int64_t> shape) {
  NewValue& value = values_.emplace_back(NewValue{&variable, rank, {}});
  const int holder = rank == every_rank ? runtime_.cluster().first_rank() : rank;
  if (std::ranges::equal(shape, variable.copies[holder].shape)) return;
  refuse_while_viewed(variable, "change the shape of");
  value.shape.emplace(shape.begin(), shape.end());
}

BufferHandle Transaction::reserve(StoredVariable& variable, int rank, DType dtype,
                                  std::span<const std::int64_t> shape) {
  swap_in_spare(variable, rank, shape);
  return spare(variable, rank, byte_count(dtype, shape));
}

// Taking the spare forgets what it held, so a transaction that fails leaves no wrong record of
// that.
Transaction::Patch Transaction::reserve_rows(StoredVariable& variable, int rank,
                                             std::vector<Share> changed) {
  StoredVariable::Copy& own = variable.copies.own(rank);
  const bool keeps_spare = own.outdated_rows && own.spare && own.spare.owner.use_count() <= 1;
  std::vector<Share> outdated{{0, own.shape[0]}};
  if (keeps_spare) outdated = std::move(*own.outdated_rows);
  const BufferHandle buffer = reserve(variable, rank, variable.variable().dtype(), own.shape);
  values_.back().changed_rows = std::move(changed);
  return {buffer, std::move(outdated)};
}

// Copies that differ become one only at the commit.
BufferHandle Transaction::reserve_shared(StoredVariable& variable, DType dtype,
                                         std::span<const std::int64_t> shape) {
  const int first = runtime_.cluster().first_rank();
  swap_in_spare(variable, every_rank, shape);
  const bool are_equal = variable.consistency.identical && variable.owners.empty();
  return spare_of(are_equal ? variable.copies.as_one(&dropped_) : variable.copies.own(first), first,
                  byte_count(dtype, shape));
}

void Transaction::claim(StoredVariable& variable, bool one_for_all) {
  const auto viewed = variable.viewed.lock();
  // Other ranks and snapshots may hold the same buffer. GPUs have neither.
  const auto make_own = [&](DeviceBuffer& value, int rank) {
    const int holders = viewed && viewed->owner == value.owner ? 2 : 1;
    if (value.owner.use_count() <= holders || runtime_.memory().traits.asynchronous) return;
    const DeviceBuffer own = runtime_.memory().allocate(rank, value.size());
    copy_bytes(own.handle.bytes.data, value.handle.bytes.data, value.size());
    value = own;
  };
  const int first = runtime_.cluster().first_rank();
  if (one_for_all) {
    variable.copies.as_one().spare = {};
    return make_own(variable.copies.as_one().value, first);
  }
  const int end = first + runtime_.cluster().local_size();
  for (int rank = first; rank < end; ++rank) variable.copies.own(rank).spare = {};
  // Of the ranks that share a buffer, the first keeps it.
  for (int rank = end - 1; rank >= first; --rank) make_own(variable.copies.own(rank).value, rank);
}

void Transaction::declare(StoredVariable& variable, Consistency consistency,
                          std::optional<Owners> owners) {
  if (runtime_.size() > 1 && (!consistency.identical || (owners && !owners->empty())))
    refuse_while_viewed(variable, "give the workers different copies of");
  declarations_.push_back({&variable, consistency, std::move(owners)});
}

void Transaction::commit(std::string_view purpose) {
  const auto describe = [](const NewValue& value) {
    return value.variable->describe(value.rank, value.shape.value_or(Shape()));
  };
  const auto describe_sends = [&] {
    Writer routes;
    for (const command::SendRecv& order : sends_) {
      for (const auto& range : order.sends) routes(range.offset, range.bytes, range.peer);
      routes(order.sends.size());
    }
    return cat(purpose, ' ', digest(routes.bytes().data(), routes.bytes().size()));
  };
  if (uploads_) runtime_.transfer(*uploads_, [&] { return "sets " + summary(values_, describe); });
  for (int rank = 0; const command::SendRecv& order : sends_)
    runtime_.action<command::SendRecv>(rank++) = order;
  if (!sends_.empty()) runtime_.run(describe_sends);
  apply();
}

// This is the one point at which variables change. It only moves pointers and shapes.
void Transaction::apply() noexcept {
  for (auto& [variable, rank, shape, buffer, changed_rows] : values_) {
    StoredVariable::Copy& target =
        rank == every_rank ? variable->copies.as_one() : variable->copies.own(rank);
    variable->follows = variable->is_unset = false;
    target.outdated_rows = std::move(changed_rows);
    if (shape) target.shape = std::move(*shape);
    if (buffer) {
      target.value = std::move(buffer);
      if (target.spare.size() != target.value.size()) target.spare = {};
    } else {
      std::swap(target.value, target.spare);
    }
  }
  for (auto& [variable, consistency, owners] : declarations_) {
    variable->consistency = consistency;
    if (!owners) continue;
    variable->owners = std::move(*owners);
    for (int rank = 0; rank < runtime_.size(); ++rank) {
      if (!variable->is_owned_by(rank)) variable->copies.own(rank) = {};
    }
  }
}

}  // namespace tutti::detail
