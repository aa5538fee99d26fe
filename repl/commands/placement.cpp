#include "repl/commands/placement.hpp"

#include "master/transfer.hpp"
#include "repl/commands/comparison.hpp"

namespace tutti::detail::prompt {

std::vector<int> holders_of(Session& session, const Shared& variable) {
  const TeamState::Turn turn(session.state(), false);
  const Stored& stored = session.state().stored(variable);
  std::vector<int> ranks;
  for (int rank = 0; rank < session.team.size(); ++rank) {
    if (stored.is_held_by(rank)) ranks.push_back(rank);
  }
  return ranks;
}

std::string ranks_text(const std::vector<int>& ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += cat(first == 0 ? "" : ", ", ranks[first], last > first ? cat('-', ranks[last]) : "");
  }
  return text;
}

std::vector<std::string> drifts_of(Session& session, const Shared& variable) {
  if (is_sliced(variable)) return {};
  const std::vector<int> holders = holders_of(session, variable);
  const Array first = session.team.get(variable, holders[0]);
  std::vector<std::string> drifts;
  for (const int rank : std::span(holders).subspan(1)) {
    if (const auto found = difference(session.team.get(variable, rank), first, 0))
      drifts.push_back(cat("rank ", rank, " differs from rank ", holders[0], ' ', *found));
  }
  return drifts;
}

void set_whole(Session& session, const std::vector<Shared>& variables,
               const std::vector<Array>& values) {
  TeamState& team = session.state();
  const TeamState::Turn turn(team);
  Writes writes(team);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    check_fits(variables[i], values[i].dtype(), values[i].shape());
    Stored& stored = team.stored(variables[i]);
    is_sliced(variables[i]) ? writes.scatter(stored, values[i], {})
                            : writes.broadcast(stored, values[i]);
  }
  writes.commit();
}

}  // namespace tutti::detail::prompt
