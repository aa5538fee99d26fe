// Which ranks hold a value. By default every rank has its own rows of a value with `rows`, and a
// copy of any other. There are three departures from that: pipeline stages, experts and shards.
#pragma once

#include "compile/graph/dim.hpp"

namespace tutti::detail {

// One destination of an all_to_all, which the public API calls a place. One replica owns it. How
// many rows it gets depends on data, so that count is a ragged symbol. The default is no expert.
struct Expert {
  Symbol route{};  // The all_to_all's family of ragged symbols.
  int index = 0;

  Dim rows() const { return dim_of(Symbol{static_cast<std::uint32_t>(route) + index}); }
  explicit operator bool() const { return route != Symbol{}; }
  bool operator==(const Expert&) const = default;
};

// The expert whose row count is among these dims, if any.
inline Expert expert_in(const Dims& dims) {
  for (const Dim dim : dims) {
    if (const auto symbol = ragged_symbol_in(dim))
      return Expert{family_of(*symbol), member_of(*symbol)};
  }
  return {};
}

// The elements that this rank holds of a sharded value. Shards begin at multiples of `alignment`
// elements, so whatever the dtype, no two ranks write to one cache line.
inline Share shard_of(std::int64_t elements, const Extents& extents) {
  constexpr auto block = static_cast<std::int64_t>(alignment);
  const Share blocks =
      share_of((elements + block - 1) / block, extents[Symbol::replicas], extents[Symbol::replica]);
  const std::int64_t first = std::min(blocks.first * block, elements);
  return {first, std::min(blocks.count * block, elements - first)};
}

// The shape of what this rank holds.
inline Shape local_shape(const Dims& dims, bool sharded, const Extents& extents) {
  return sharded ? Shape{shard_of(extents[dims[0]], extents).count} : extents[dims];
}

// A set of ranks, stated so that it fits a team of any size. The default is every rank.
struct Placement {
  int stage = -1;  // If not negative, only the ranks of this pipeline stage.
  int expert = 0;  // If `experts` is set, only the replica that owns this one of so many.
  int experts = 0;

  bool operator==(const Placement&) const = default;
  bool same_expert(Placement other) const {
    return expert == other.expert && experts == other.experts;
  }
  bool covers(Placement other) const {
    return (stage < 0 || stage == other.stage) && (experts == 0 || same_expert(other));
  }
  // The smallest placement that covers both.
  Placement merged_with(Placement other) const {
    const int common = stage == other.stage ? stage : -1;
    return same_expert(other) ? Placement{common, expert, experts} : Placement{common};
  }
};

inline constexpr Placement master_placement{0, 0, 1};  // Rank 0 alone.

// The team as a grid of ranks: `replicas` copies of a pipeline with `stages` stages. The rows of a
// batch are split over the replicas. With 2 stages, ranks 0 and 1 are replica 0, and 2 and 3 are
// replica 1.
struct Mesh {
  int stages = 1;
  int replicas = 1;

  int size() const { return stages * replicas; }
  int stage_of(int rank) const { return rank % stages; }
  int replica_of(int rank) const { return rank / stages; }
  int rank_at(int stage, int replica) const { return replica * stages + stage; }

  // Expert e of E belongs to replica floor(e R / E), where R is `replicas`.
  int owner_of_expert(int expert, int experts) const {
    return static_cast<int>(std::int64_t{expert} * replicas / experts);
  }
  // The inverse: floor(e R / E) >= r holds from e = ceil(r E / R) on.
  Share experts_of(int replica, int experts) const {
    const auto first = [&](std::int64_t of) { return (of * experts + replicas - 1) / replicas; };
    return {first(replica), first(replica + 1) - first(replica)};
  }

  // The rank of the placement from which `rank` would get a value. That is `rank` itself if the
  // placement includes it.
  int owner(Placement at, int rank) const {
    return rank_at(at.stage < 0 ? stage_of(rank) : at.stage,
                   at.experts == 0 ? replica_of(rank) : owner_of_expert(at.expert, at.experts));
  }
  bool includes(Placement at, int rank) const { return owner(at, rank) == rank; }
};

}  // namespace tutti::detail
