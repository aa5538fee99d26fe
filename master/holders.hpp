// Moving variables' values from rank to rank. A stage's variable is held by one rank of each
// replica and an expert's by one of the team, and each call moves them to where it needs them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "compile/graph/placement.hpp"
#include "master/state.hpp"

namespace tutti::detail {

// Copies between the ranks' buffers, all in one command.
class Shipment {
 public:
  struct End {
    int rank;
    BufferHandle handle;
    std::size_t offset = 0;
  };

  explicit Shipment(TeamState& team) : team_(team), by_rank_(team.size) {}
  void add(const End& from, const End& to, std::size_t bytes);
  void run(std::string_view purpose);  // "moves variables", for the hosts to agree on.

 private:
  TeamState& team_;
  std::vector<command::Send> by_rank_;
};

std::vector<int> holders_at(Placement site, Mesh team);  // As Stored::holders.

struct Relocation {
  Shared variable;
  std::vector<int> holders;
};
// Each new holder gets the value that stood for its own, and all other ranks let go of theirs.
// Throws Error, and moves nothing, if a copy would be let go that differs from its new holder's.
void relocate(TeamState& team, std::span<const Relocation> moves);

// Throws Error if a rank's copy differs from that of `stand_in(rank)`, which `event` would replace
// it with.
void require_equal_copies(TeamState& team, const Shared& variable,
                          const std::function<int(int)>& stand_in, std::string_view event);

// After a restart: replaces each lost copy of which an identical one is left.
void recover_lost_copies(TeamState& team);

}  // namespace tutti::detail
