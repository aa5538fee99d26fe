// Where a value is computed or a variable is held, and which ranks that means in a team.
#pragma once

#include "core/shape.hpp"

namespace tutti::detail {

// By default, every rank.
struct Placement {
  int stage = -1;  // Only the ranks of this stage.
  int place = 0;   // Only the replica that owns this place, if there are `places`.
  int places = 0;

  bool operator==(const Placement&) const = default;
  bool same_place(Placement other) const { return place == other.place && places == other.places; }
  bool covers(Placement other) const {
    return (stage < 0 || stage == other.stage) && (places == 0 || same_place(other));
  }
  // The least site that covers both.
  Placement with(Placement other) const {
    const int common = stage == other.stage ? stage : -1;
    return same_place(other) ? Placement{common, place, places} : Placement{common};
  }
};

inline constexpr Placement master_placement{0, 0, 1};

// A team as replicas of one pipeline. Rows are split over the replicas.
struct Mesh {
  int stages = 1;
  int replicas = 1;

  int size() const { return stages * replicas; }
  int stage_of(int rank) const { return rank % stages; }
  int replica_of(int rank) const { return rank / stages; }
  int rank_at(int stage, int replica) const { return replica * stages + stage; }

  // The replica that owns a place, and the places that a replica owns.
  int owner_of_expert(int place, int places) const {
    return static_cast<int>(std::int64_t{place} * replicas / places);
  }
  Share experts_of(int replica, int places) const {
    const auto first = [&](std::int64_t of) { return (of * places + replicas - 1) / replicas; };
    return {first(replica), first(replica + 1) - first(replica)};
  }

  // The rank of the site whose value stands for that of `rank`.
  int holder(Placement site, int rank) const {
    return rank_at(site.stage < 0 ? stage_of(rank) : site.stage,
                   site.places == 0 ? replica_of(rank) : owner_of_expert(site.place, site.places));
  }
  bool includes(Placement site, int rank) const { return holder(site, rank) == rank; }
};

}  // namespace tutti::detail
