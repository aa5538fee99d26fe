#include "hosts.hpp"

#include <algorithm>
#include <cstring>

#include "signals.hpp"

namespace tutti::app {

std::vector<double> from_each_host(Team& team, double own) {
  std::vector<double> all;
  for (const std::string& bytes : team.from_each_host({reinterpret_cast<char*>(&own), sizeof own}))
    std::memcpy(&all.emplace_back(), bytes.data(), sizeof own);
  return all;
}

int signal_on_any_host(Team& team) {
  return static_cast<int>(std::ranges::max(from_each_host(team, DeferredSignals::received())));
}

}  // namespace tutti::app
