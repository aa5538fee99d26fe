#include "hosts.hpp"

#include <algorithm>
#include <cstring>

namespace tutti::app {

std::vector<double> from_each_host(Team& team, double own) {
  std::vector<double> all;
  for (const std::string& bytes : team.from_each_host({reinterpret_cast<char*>(&own), sizeof own}))
    std::memcpy(&all.emplace_back(), bytes.data(), sizeof own);
  return all;
}

Requests agree_on(Team& team, Requests own) {
  if (team.hosts() == 1) return own;
  // Both fields travel as one number, in which any stop outranks a save.
  const auto most = static_cast<int>(
      std::ranges::max(from_each_host(team, 2 * own.stop_signal + (own.save ? 1 : 0))));
  return {most / 2, most % 2 != 0};
}

}  // namespace tutti::app
