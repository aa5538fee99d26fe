#include "master/transfer.hpp"

#include <algorithm>

#include "compile/definition.hpp"

namespace tutti::detail {
namespace {

// The master reads and writes a host device's buffers itself, so then there is nothing to send.
template <class Deed>
void run_transfers(TeamState& team, std::vector<command::Transfer>& by_rank, Deed deed) {
  if (team.crew().on_cpu()) return team.hosts().agree(deed);
  for (int rank = 0; rank < team.size; ++rank)
    team.action<command::Transfer>(rank) = std::move(by_rank[rank]);
  team.run(deed);
}

std::string cite_copy(const Stored& variable, int rank, const Shape& shape) {
  return cat('\'', variable.name, "' ", shape, " of rank ", rank);
}

}  // namespace

std::byte* Writes::add(Stored& variable, int rank, DType dtype, Shape shape, bool identical,
                       std::byte* staged) {
  OwnedSlab value = team_.resources().allocate(rank, byte_count(dtype, shape));
  const BufferHandle handle = value.handle;
  changes_.push_back({&variable, rank, std::move(shape), std::move(value), identical});
  if (!team_.hosts().is_here(rank)) return nullptr;
  if (team_.crew().on_cpu()) return handle.host.data;
  if (staged == nullptr)
    staged =
        team_.resources().stage(handle.host.size, identical ? Group::everyone() : Group::of(rank));
  by_rank_[rank].writes.push_back({handle, staged});
  return staged;
}

void Writes::set(Stored& variable, int rank, const Array& value) {
  rank = variable.holder(rank);
  std::byte* to = add(variable, rank, value.dtype(), value.shape(), false);
  if (team_.hosts().is_here(rank)) copy_bytes(to, data_of(value), bytes_of(value));
}

void Writes::broadcast(Stored& variable, const Array& own) {
  const Array value = from_first_host(team_, variable, own);
  std::byte* filled = nullptr;
  for (int rank = 0; rank < team_.size; ++rank) {
    if (!variable.is_held_by(rank)) continue;
    const bool here = team_.hosts().is_here(rank);
    if (here && filled != nullptr && team_.crew().on_cpu()) {
      changes_.emplace_back(Change(changes_.back())).rank = rank;
      continue;
    }
    std::byte* to = add(variable, rank, value.dtype(), value.shape(), true, filled);
    if (here && std::exchange(filled, to) != to) copy_bytes(to, data_of(value), bytes_of(value));
  }
}

void Writes::add_rows(Stored& variable, int rank, const Array& value, const Picked& rows) {
  Shape shape = value.shape();
  shape[0] = rows.count;
  std::byte* to = add(variable, rank, value.dtype(), std::move(shape), false);
  if (team_.hosts().is_here(rank)) rows.copy_rows(to, value);
  changes_.back().spreads = true;
}

void Writes::scatter(Stored& variable, const Array& value, std::optional<Picked> rows) {
  const Picked all = rows.value_or(Picked{0, value.shape()[0]});
  team_.hosts().agree([&] {
    return cat("scatters ", all, " (data ", all.digest_of(value), ") to '", variable.name, '\'');
  });
  for (int rank = 0; rank < team_.size; ++rank)
    add_rows(variable, rank, value, all.part(share_of(all.count, team_.size, rank)));
}

void Writes::scatter_shard(Stored& variable, const Array& shard,
                           std::span<const std::int64_t> host_rows) {
  const Topology topology = team_.hosts().topology();
  for (int rank = 0; rank < team_.size; ++rank) {
    const int host = topology.host_of(rank);
    const Share rows =
        share_of(host_rows[host], topology.ranks_on(host), rank - topology.starts[host]);
    add_rows(variable, rank, shard, {rows.first, rows.count});
  }
}

void Writes::commit() {
  if (changes_.empty()) return;
  run_transfers(team_, by_rank_, [this] {
    std::vector<std::string> copies;
    copies.reserve(changes_.size());
    for (const Change& change : changes_)
      copies.push_back(cite_copy(*change.variable, change.rank, change.shape));
    return "sets " + summary(copies);
  });
  for (Change& change : changes_) {
    Stored::Copy& copy = change.variable->copies[change.rank];
    if (copy.spare.size() != change.value.size()) copy.spare = {};
    copy.shape = std::move(change.shape);
    copy.value = std::move(change.value);
    Stored& stored = *change.variable;
    stored.identical = change.identical;
    if (change.spreads) stored.holders.clear();
    if (change.identical || change.spreads) {
      stored.repeats = 1;
    } else if (!stored.holders.empty()) {
      stored.repeats = static_cast<int>(std::ranges::count(stored.holders, change.rank));
    } else if (stored.repeats != 1) {
      stored.repeats = Stored::entangled;
    }
  }
}

void Reads::add(const Shared& variable, int rank, std::byte* to) {
  Stored& stored = team_.stored(variable);
  rank = stored.holder(rank);
  const Stored::Copy& asked = present(stored, variable, rank);
  if (!team_.hosts().several()) return read_here(asked.value.handle, rank, to);
  subjects_.push_back(cite_copy(stored, rank, asked.shape));
  if (!stored.identical || !stored.holders.empty()) return add(asked.value.handle, rank, to);
  const int own = team_.hosts().topology().starts[team_.host];  // Every host has the value already.
  read_here(present(stored, variable, own).value.handle, own, to);
}

void Reads::add(const BufferHandle& handle, int rank, std::byte* to) {
  if (team_.hosts().several())
    std::ranges::fill(merged_.emplace_back(to, handle.host.size), std::byte{});
  if (team_.hosts().is_here(rank)) read_here(handle, rank, to);
}

void Reads::read_here(const BufferHandle& handle, int rank, std::byte* to) {
  if (team_.crew().on_cpu()) return copy_bytes(to, handle.host.data, handle.host.size);
  if (rank != 0) {
    staged_.push_back(
        {to, {team_.resources().stage(handle.host.size, Group::of(rank)), handle.host.size}});
    to = staged_.back().from.data;
  }
  by_rank_[rank].reads.push_back({handle, to});
}

void Reads::finish() {
  run_transfers(team_, by_rank_, [this] { return "gets " + summary(subjects_); });
  for (const auto& [to, from] : staged_) copy_bytes(to, from.data, from.size);
  team_.hosts().merge(merged_);
}

Array from_first_host(TeamState& team, const Stored& variable, const Array& value) {
  if (!team.hosts().several()) return value;
  Array first = uninitialized(value.dtype(), value.shape());
  const std::span bytes(data_of(first), bytes_of(first));
  std::ranges::fill(bytes, std::byte{});
  if (team.host == 0) copy_bytes(bytes.data(), data_of(value), bytes.size());
  team.hosts().agree(
      [&] { return cat("gives '", variable.name, "' a value of ", value.dtype(), value.shape()); });
  team.hosts().merge({&bytes, 1});
  return first;
}

Stored::Copy& present(Stored& stored, const Shared& variable, int rank) {
  rank = stored.holder(rank);
  Stored::Copy& copy = stored.copies[rank];
  if (!copy.value) {
    fail("the value of ", cite(variable), " on rank ", rank, " was lost with that worker; ",
         "set, broadcast or scatter it again");
  }
  return copy;
}

void check_fits(const Shared& variable, DType dtype, const Shape& shape) {
  if (dtype != variable.dtype() || !fits(variable.dims(), shape)) {
    fail("the variable ", cite(variable), " cannot hold ", dtype, shape,
         "; the dtype must be the same, ",
         "and only an axis that is declared with a name may change its length");
  }
}

BufferHandle spare_of(TeamState& team, Stored& stored, int rank, std::size_t bytes) {
  Stored::Copy& copy = stored.copies[rank];
  if (!copy.spare || copy.spare.size() != bytes || copy.spare.block.use_count() > 1) {
    copy.spare = {};
    copy.spare = team.resources().allocate(rank, bytes);
  }
  return copy.spare.handle;
}

BufferHandle shared_spare_of(TeamState& team, Stored& stored, std::size_t bytes) {
  const OwnedSlab& first = stored.copies[0].spare;
  const auto has_it = [&](const Stored::Copy& copy) { return copy.spare.block == first.block; };
  if (first && first.size() == bytes && std::ranges::all_of(stored.copies, has_it))
    return first.handle;
  for (Stored::Copy& copy : stored.copies) copy.spare = {};
  const OwnedSlab spare = team.resources().allocate(0, bytes);
  for (Stored::Copy& copy : stored.copies) copy.spare = spare;
  return spare.handle;
}

}  // namespace tutti::detail
