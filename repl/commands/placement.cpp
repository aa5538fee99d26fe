#include "repl/commands/placement.hpp"

#include "master/variables/transaction.hpp"
#include "repl/commands/comparison.hpp"

namespace tutti::detail::prompt {

std::vector<int> owners_of(Session& session, const Shared& variable) {
  const TeamLock team = session.lock();
  const StoredVariable& stored = team.store().storage(variable);
  std::vector<int> ranks;
  for (int rank = 0; rank < session.team.size(); ++rank) {
    if (stored.is_owned_by(rank)) ranks.push_back(rank);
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

std::vector<std::string> differences_between_copies(Session& session, const Shared& variable) {
  if (is_sliced(variable)) return {};
  const std::vector<int> owners = owners_of(session, variable);
  const Array first = session.team.get(variable, owners[0]);
  std::vector<std::string> differences;
  for (const int rank : std::span(owners).subspan(1)) {
    if (const auto found = difference(session.team.get(variable, rank), first, 0))
      differences.push_back(cat("rank ", rank, " differs from rank ", owners[0], ' ', *found));
  }
  return differences;
}

void set_whole(Session& session, const std::vector<Shared>& variables,
               const std::vector<Array>& values) {
  const TeamLock team(session.state());
  Transaction transaction(team.runtime());
  for (std::size_t i = 0; i < variables.size(); ++i) {
    check_fits(variables[i], values[i].dtype(), values[i].shape());
    StoredVariable& stored = team.store().storage(variables[i]);
    is_sliced(variables[i]) ? transaction.scatter(stored, values[i])
                            : transaction.broadcast(stored, values[i]);
  }
  transaction.commit();
}

}  // namespace tutti::detail::prompt
