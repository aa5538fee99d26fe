#include "master/call/plan_choice.hpp"

#include <cmath>

namespace tutti::detail {
namespace {

constexpr std::size_t most_remembered = 1024;
// The model is rough, so the shared plan must promise this much: a share of the time, and
// nanoseconds.
constexpr double least_share_gained = 0.02;
constexpr double least_time_gained = 20'000;
// Nanoseconds to hand a rank its command and to hear back.
constexpr double command_cost = 500;
// And for each variable in that command. The shared plan has one command for all the ranks.
constexpr double variable_cost = 250;

// The replicated plan has a gradient on each rank. However fast, it may take only so much more
// memory than the shared one: a share of that one's workspace, or bytes.
constexpr double most_share_wasted = 0.1;
constexpr double most_bytes_wasted = 16 << 20;

Sharing sharing_of(int ranks, Topology topology, PlanPolicy policy) {
  Sharing sharing{ranks, ranks, topology.hosts() > 1, policy == PlanPolicy::shared};
  for (int host = 0; host < topology.hosts(); ++host)
    sharing.common_ranks = std::min(sharing.common_ranks, topology.ranks_on(host));
  return sharing;
}

int best_ranks(const Schedule& schedule, const Binding& binding, const Extents& extents,
               const Cluster& cluster) {
  const Topology topology = cluster.topology();
  const DeviceAssignment& assignment = cluster.assignment();
  const std::vector<bool> copied(binding.inputs.size() + binding.variables.size());
  const auto plan_on = [&](int ranks) {
    SharedPlan plan = plan_shared(schedule, extents, copied,
                                  sharing_of(ranks, topology, assignment.plan_policy), -1);
    return std::pair(command_cost * (ranks - 1) + plan.cost, plan.workspace_bytes(ranks));
  };
  const int all = topology.ranks_on(0);
  const auto [shared, shared_bytes] = plan_on(all);
  if (!std::isfinite(shared)) return 0;
  if (assignment.plan_policy == PlanPolicy::shared) return all;
  Extents own;
  binding.host_extents(own, 0, all);
  const double commands =
      command_cost + variable_cost * static_cast<double>(binding.variables.size());
  const double replicated = commands * (all - 1) + replicated_cost(schedule, own, all);
  const double margin = std::max(least_time_gained, least_share_gained * replicated);
  const double wasted = 1.0 * all * lay_out(schedule, own, copied).bytes - 1.0 * shared_bytes;
  const bool wastes = wasted > std::max(most_bytes_wasted, most_share_wasted * shared_bytes);
  auto [least, best] =
      wastes || shared < replicated - margin ? std::pair(shared, all) : std::pair(replicated, 0);
  if (!assignment.is_default_size || topology.hosts() > 1) return best;
  // The user has named no number of workers, so a small call wakes only as many as it gains from.
  for (int ranks = all / 2; ranks >= 1; ranks /= 2) {
    const double cost = plan_on(ranks).first;
    if (cost <= least) std::tie(least, best) = std::pair(cost, ranks);
    if (cost > least + least_time_gained) break;  // Still fewer would be slower still.
  }
  return best;
}

}  // namespace

Sharing PlanChooser::choose(const Compiled& compiled, const Binding& binding,
                            const Cluster& cluster) {
  binding.host_extents(key_, 0);
  auto found = chosen_.find(key_);
  if (found == chosen_.end()) {
    check_assumptions(compiled.requirements, key_);
    if (chosen_.size() >= most_remembered) chosen_.clear();
    found = chosen_.emplace(key_, best_ranks(compiled.schedules[0], binding, key_, cluster)).first;
  }
  if (found->second == 0) return {};
  const Topology topology = cluster.topology();
  return sharing_of(topology.hosts() > 1 ? cluster.local_size() : found->second, topology,
                    cluster.assignment().plan_policy);
}

}  // namespace tutti::detail
