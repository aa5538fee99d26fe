// What it costs to wake another process and be woken by it, with no help from tutti.
#pragma once

namespace tutti::app::bench {

// Returns the median, in seconds. Neither side spins, and each has its own core if there are two.
double futex_round_trip(double seconds);

}  // namespace tutti::app::bench
