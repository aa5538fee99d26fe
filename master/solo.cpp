#include "master/solo.hpp"

#include <algorithm>

#include "master/holders.hpp"
#include "master/variables.hpp"

namespace tutti::detail {

Solo::Solo(TeamState& team, const Definition& function, std::vector<Stored*>& stored,
           const CallOptions& options)
    : team_(team), stored_(stored), teams_(stored), wholes_(stored.size()), options_(options) {
  const std::vector<Shared>& variables = function.variables();
  const auto read = function.variables_read();
  if (const auto first = std::ranges::find_if(read, is_sliced); first != read.end())
    join_local_batches(*first);
  Writes writes(team);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (!is_sliced(variables[i])) continue;
    teams_[i] = &(wholes_[i] = {stored[i]->name, stored[i]->copies, {}});
    wholes_[i].copies[0].spare = {};
    if (i < read.size()) writes.set(wholes_[i], 0, read_joined(team, variables[i], Join::concat));
  }
  writes.commit();
  stored_.swap(teams_);
}

void Solo::join_local_batches(const Shared& variable) {
  const std::vector<Selection>& local = options_.local_batch;
  if (local.size() != 1 && std::ssize(local) != team_.size) return;  // None, or one to refuse.
  std::vector<std::int64_t> rows;
  std::int64_t before = 0;
  for (int rank = 0; const Shape& shape : shapes_of(team_, variable)) {
    const Picked own = pick(local[local.size() == 1 ? 0 : rank], shape[0],
                            [&] { return cat("of ", cite(variable), " on rank ", rank); });
    for (std::int64_t i = 0; i < own.count; ++i)
      rows.push_back(before + (own.indices != nullptr ? own.indices[i] : own.first + i));
    before += shape[0];
    ++rank;
  }
  options_.local_batch = {Selection(std::move(rows))};
}

// Each worker gets as many rows as it had, if their total is the same.
void Solo::split(Writes& writes, const Shared& variable, const Array& value) {
  Stored& stored = team_.stored(variable);
  std::int64_t had = 0;
  for (const Stored::Copy& copy : stored.copies) had += copy.value ? copy.shape[0] : 0;
  if (had != value.shape()[0]) return writes.scatter(stored, value, {});
  std::int64_t first = 0;
  for (int rank = 0; const Stored::Copy& copy : stored.copies) {
    const std::int64_t end = first + (copy.value ? copy.shape[0] : 0);
    writes.set(stored, rank++, value.slice(std::exchange(first, end), end));
  }
}

void Solo::commit(std::span<const Update> updates, std::span<const Array> values) {
  for (const Update& update : updates) {
    if (update.scope == Scope::worker || is_sliced(update.variable)) continue;
    require_equal_copies(team_, update.variable, [](int /*rank*/) { return 0; }, "a solo update");
  }
  Writes writes(team_);
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Shared& variable = updates[i].variable;
    if (is_sliced(variable)) {
      split(writes, variable, values[i]);
    } else if (updates[i].scope == Scope::worker) {
      writes.set(team_.stored(variable), 0, values[i]);
    } else {
      writes.broadcast(team_.stored(variable), values[i]);
    }
  }
  writes.commit();
}

}  // namespace tutti::detail
