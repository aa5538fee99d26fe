// Groups of a team's ranks, over which collectives run, and the map from ranks to hosts.
#pragma once

#include <algorithm>
#include <span>

namespace tutti::detail {

// The ranks `first`, `first + stride` and so on. A size of 0 stands for the whole team.
struct Group {
  int first = 0;
  int stride = 1;
  int size = 0;

  static Group everyone() { return {}; }
  static Group of(int rank) { return {rank, 1, 1}; }
  // Returns the same group with its size spelled out, for a team of `team` ranks.
  Group within(int team) const { return size == 0 ? Group{0, 1, team} : *this; }
  int rank_at(int position) const { return first + position * stride; }
  int position_of(int rank) const { return (rank - first) / stride; }
  bool contains(int rank) const {
    return size == 0 || (rank >= first && (rank - first) % stride == 0 && position_of(rank) < size);
  }
  bool operator==(const Group&) const = default;
};

// Which host each rank is on. Every host has a run of consecutive ranks.
struct Topology {
  std::span<const int> starts;  // The first rank of each host, and then the size of the team.
  int host = 0;                 // The host of this process.

  int hosts() const { return static_cast<int>(starts.size()) - 1; }
  int team_size() const { return starts.back(); }
  int ranks_on(int other) const { return starts[other + 1] - starts[other]; }
  bool is_here(int rank) const { return rank >= starts[host] && rank < starts[host + 1]; }
  int host_of(int rank) const {
    return static_cast<int>(std::ranges::upper_bound(starts, rank) - starts.begin()) - 1;
  }

  // Splits a group by host, and calls `visit(subgroup)` for each host that has members, in order.
  // With starts {0, 3, 4, 10}, the group {1, 5, 9} gives {1} and then {5, 9}.
  template <class Visit>
  void for_each_subgroup(Group group, Visit&& visit) const {
    for (int at = 0; at < group.size;) {
      const int first = group.rank_at(at);
      const int last = starts[host_of(first) + 1] - 1;
      const int count = std::min(group.position_of(last) + 1, group.size) - at;
      visit(Group{first, group.stride, count});
      at += count;
    }
  }
};

}  // namespace tutti::detail
