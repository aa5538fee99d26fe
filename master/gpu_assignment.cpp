#include "master/gpu_assignment.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <string>

namespace tutti::detail {
namespace {

// How many GPUs fall to each host, if each goes to the one with the fewest among those that see it.
// GPUs that few hosts see go first, since they leave the least choice.
std::vector<int> fair_shares(std::span<const Offer> offers) {
  std::map<std::string, std::vector<int>> hosts_by_gpu;
  for (int host = 0; host < std::ssize(offers); ++host) {
    for (const std::string& uuid : offers[host].gpus) hosts_by_gpu[uuid].push_back(host);
  }
  std::multimap<std::size_t, std::vector<int>> by_choice;
  for (const auto& [uuid, hosts] : hosts_by_gpu) by_choice.emplace(hosts.size(), hosts);
  std::vector<int> shares(offers.size());
  for (const auto& [choice, hosts] : by_choice)
    ++shares[std::ranges::min(hosts, {}, [&](int host) { return shares[host]; })];
  return shares;
}

}  // namespace

// Each worker takes the least used of the GPUs that its host sees. Hosts that see few choose first.
GpuAssignment assign_gpus(std::span<const Offer> offers) {
  const std::vector<int> shares = fair_shares(offers);
  std::vector<int> hosts(offers.size());
  std::iota(hosts.begin(), hosts.end(), 0);
  std::ranges::stable_sort(hosts, {}, [&](int host) { return offers[host].gpus.size(); });

  GpuAssignment assignment{std::vector<std::vector<int>>(offers.size())};
  std::map<std::string, int> users;
  for (const int host : hosts) {
    const Offer& offer = offers[host];
    const int workers = offer.workers > 0 ? offer.workers : std::max(shares[host], 1);
    for (int worker = 0; worker < workers; ++worker) {
      const auto gpu = std::ranges::min_element(
          offer.gpus, {}, [&](const std::string& uuid) { return users[uuid]; });
      assignment.gpus[host].push_back(static_cast<int>(gpu - offer.gpus.begin()));
      assignment.any_shared |= ++users[*gpu] > 1;
    }
  }
  return assignment;
}

}  // namespace tutti::detail
