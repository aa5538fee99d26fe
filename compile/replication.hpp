// Whether the ranks' copies of a variable are still equal after an update. The master tracks this,
// since equal copies can share memory, and can replace one that is lost with a worker.
//
// A collective over the team gives all ranks the same value. So follow an update back as far as the
// collectives, and collect the variables and user's symbols that it reads on the way. If each of
// those is equal on all ranks, so is the update. When gradients are clipped by their joint norm,
// every update may read every variable. So the sets are not listed, but kept as unions of one
// another, which take linear space and time together.
#pragma once

#include <algorithm>
#include <vector>

#include "compile/graph/graph.hpp"

namespace tutti::detail {

class Replication {
 public:
  Replication() = default;
  // `graph` is lowered, and `variables` includes all that it reads.
  Replication(const Graph& graph, std::span<const Shared> variables);

  // Whether all ranks compute the same value for this update, provided that what it reads is equal.
  // They do not if it is a worker's own, or if a user's kernel, which can see its rank, has a part.
  bool can_be_equal(std::size_t update) const { return updates_[update] >= 0; }

  // Takes in what is equal on all ranks before a call. `variable_is_equal` gets a variable's index.
  void evaluate(auto variable_is_equal, auto symbol_is_equal) {
    for (Set& set : sets_) {
      set.equal = (set.variable < 0 || variable_is_equal(set.variable)) &&
                  (set.symbol == Symbol{} || symbol_is_equal(set.symbol)) &&
                  std::ranges::all_of(set.subsets, [&](int subset) { return sets_[subset].equal; });
    }
  }
  bool is_equal(std::size_t update) const {  // After `evaluate`.
    return can_be_equal(update) && sets_[updates_[update]].equal;
  }

 private:
  struct Set {  // One variable, one symbol, or a union of earlier sets.
    int variable = -1;
    Symbol symbol{};
    std::vector<int> subsets{};
    bool equal = true;
  };
  int add(Set set);

  std::vector<Set> sets_ = std::vector<Set>(1);  // The first is empty.
  std::vector<int> updates_;                     // By update: its set, or -1.
};

}  // namespace tutti::detail
