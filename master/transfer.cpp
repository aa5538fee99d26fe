#include "master/transfer.hpp"

#include <algorithm>

#include "compile/definition.hpp"

namespace tutti::detail {
namespace {

// The master reads and writes a host device's slabs itself, so then there is nothing to send.
void run_transfers(TeamState& team, std::vector<command::Transfer>& by_rank) {
  if (team.crew().on_host()) return;
  for (int rank = 0; rank < team.size; ++rank)
    team.action<command::Transfer>(rank) = std::move(by_rank[rank]);
  team.run();
}

}  // namespace

std::byte* Writes::add(Stored& variable, int rank, DType dtype, Shape shape, bool identical,
                       std::byte* staged) {
  OwnedSlab value = team_.resources().allocate(byte_count(dtype, shape));
  const Slab slab = value.slab;
  changes_.push_back({&variable, rank, std::move(shape), std::move(value), identical});
  if (team_.crew().on_host()) return slab.host.data;
  if (staged == nullptr) staged = team_.resources().stage(slab.host.size);
  by_rank_[rank].writes.push_back({slab, staged});
  return staged;
}

void Writes::set(Stored& variable, int rank, const Array& value) {
  copy_bytes(add(variable, variable.holder(rank), value.dtype(), value.shape(), false),
             data_of(value), bytes_of(value));
}

void Writes::broadcast(Stored& variable, const Array& value) {
  std::byte* filled = nullptr;
  for (int rank = 0; rank < team_.size; ++rank) {
    if (!variable.is_held_by(rank)) continue;
    if (filled != nullptr && team_.crew().on_host()) {
      changes_.emplace_back(Change(changes_.back())).rank = rank;
      continue;
    }
    std::byte* to = add(variable, rank, value.dtype(), value.shape(), true, filled);
    if (std::exchange(filled, to) != to) copy_bytes(to, data_of(value), bytes_of(value));
  }
}

void Writes::scatter(Stored& variable, const Array& value, std::optional<Picked> rows) {
  const Picked all = rows.value_or(Picked{0, value.shape()[0]});
  for (int rank = 0; rank < team_.size; ++rank) {
    const Picked part = all.part(share_of(all.count, team_.size, rank));
    Shape shape = value.shape();
    shape[0] = part.count;
    part.copy_rows(add(variable, rank, value.dtype(), std::move(shape), false), value);
    changes_.back().spreads = true;
  }
}

void Writes::commit() {
  if (changes_.empty()) return;
  run_transfers(team_, by_rank_);
  for (Change& change : changes_) {
    Stored::Copy& copy = change.variable->copies[change.rank];
    if (copy.spare.size() != change.value.size()) copy.spare = {};
    copy.shape = std::move(change.shape);
    copy.value = std::move(change.value);
    change.variable->identical = change.identical;
    if (change.spreads) change.variable->holders.clear();
  }
}

void Reads::add(const Shared& variable, int rank, std::byte* to) {
  Stored& stored = team_.stored(variable);
  add(present(stored, variable, rank).value.slab, stored.holder(rank), to);
}

void Reads::add(const Slab& slab, int rank, std::byte* to) {
  if (team_.crew().on_host()) return copy_bytes(to, slab.host.data, slab.host.size);
  if (rank != 0) {
    staged_.push_back({to, {team_.resources().stage(slab.host.size), slab.host.size}});
    to = staged_.back().from.data;
  }
  by_rank_[rank].reads.push_back({slab, to});
}

void Reads::finish() {
  run_transfers(team_, by_rank_);
  for (const auto& [to, from] : staged_) copy_bytes(to, from.data, from.size);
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
  const auto fits = [](Dim dim, std::int64_t extent) {
    return dim.fixed().value_or(extent) == extent;
  };
  if (dtype != variable.dtype() || !std::ranges::equal(variable.dims(), shape, fits)) {
    fail("the variable ", cite(variable), " cannot hold ", dtype, shape,
         "; the dtype must be the same, ",
         "and only an axis that is declared with a name may change its length");
  }
}

Slab spare_of(TeamState& team, Stored::Copy& copy, std::size_t bytes) {
  if (!copy.spare || copy.spare.size() != bytes || copy.spare.block.use_count() > 1) {
    copy.spare = {};
    copy.spare = team.resources().allocate(bytes);
  }
  return copy.spare.slab;
}

Slab shared_spare_of(TeamState& team, Stored& stored, std::size_t bytes) {
  const OwnedSlab& first = stored.copies[0].spare;
  const auto has_it = [&](const Stored::Copy& copy) { return copy.spare.block == first.block; };
  if (first && first.size() == bytes && std::ranges::all_of(stored.copies, has_it))
    return first.slab;
  for (Stored::Copy& copy : stored.copies) copy.spare = {};
  const OwnedSlab spare = team.resources().allocate(bytes);
  for (Stored::Copy& copy : stored.copies) copy.spare = spare;
  return spare.slab;
}

}  // namespace tutti::detail
