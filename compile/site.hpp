// Where a value is computed or a variable is held, and which ranks that means in a team.
#pragma once

#include "core/shape.hpp"

namespace tutti::detail {

// By default, every rank.
struct Site {
  int stage = -1;  // Only the ranks of this stage.
  int place = 0;   // Only the replica that owns this place, if there are `places`.
  int places = 0;

  bool operator==(const Site&) const = default;
  bool same_place(Site other) const { return place == other.place && places == other.places; }
  bool covers(Site other) const {
    return (stage < 0 || stage == other.stage) && (places == 0 || same_place(other));
  }
  // The least site that covers both.
  Site with(Site other) const {
    const int common = stage == other.stage ? stage : -1;
    return same_place(other) ? Site{common, place, places} : Site{common};
  }
};

inline constexpr Site master_site{0, 0, 1};

// A team as replicas of one pipeline. Rows are split over the replicas.
struct Arrangement {
  int stages = 1;
  int replicas = 1;

  int size() const { return stages * replicas; }
  int stage_of(int rank) const { return rank % stages; }
  int replica_of(int rank) const { return rank / stages; }
  int rank_at(int stage, int replica) const { return replica * stages + stage; }

  // The replica that owns a place, and the places that a replica owns.
  int owner_of(int place, int places) const {
    return static_cast<int>(std::int64_t{place} * replicas / places);
  }
  Share places_of(int replica, int places) const {
    const auto first = [&](std::int64_t of) { return (of * places + replicas - 1) / replicas; };
    return {first(replica), first(replica + 1) - first(replica)};
  }

  // The rank of the site whose value stands for that of `rank`.
  int holder(Site site, int rank) const {
    return rank_at(site.stage < 0 ? stage_of(rank) : site.stage,
                   site.places == 0 ? replica_of(rank) : owner_of(site.place, site.places));
  }
  bool includes(Site site, int rank) const { return holder(site, rank) == rank; }
};

}  // namespace tutti::detail
