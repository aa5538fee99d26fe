// What the collectives need of the other operations on variables.
#pragma once

#include "master/state.hpp"

namespace tutti::detail {

using Variables = std::vector<Shared>;

void check_distinct(const Variables& variables);
std::vector<Shape> shapes_of(TeamState& team, const Shared& variable);  // By rank.
Shape joined_shape(TeamState& team, const Shared& variable, Join join);
std::vector<Array> read_copies(TeamState& team, const Variables& variables, int rank);

}  // namespace tutti::detail
