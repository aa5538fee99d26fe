// What the collectives need of the other operations on variables.
#pragma once

#include "master/state.hpp"

namespace tutti::detail {

using Variables = std::vector<Shared>;

void check_distinct(const Variables& variables);
std::vector<Shape> shapes_of(TeamState& team, const Shared& variable);  // By rank.
Shape joined_shape(TeamState& team, const Shared& variable, Join join);
std::vector<Array> read_copies(TeamState& team, const Variables& variables, int rank);
// The workers' values: stacked by rank, or end to end with each value there once.
Array read_joined(TeamState& team, const Shared& variable, Join join);
// Whether a rank's copy is a value of its own. Throws Error if there is no telling.
bool counts_by_itself(const Stored& stored, int rank);

}  // namespace tutti::detail
