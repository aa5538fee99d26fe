#include "collectives/gpu.hpp"

#include <algorithm>
#include <vector>

#include "collectives/nccl/group.hpp"
#include "collectives/staged.hpp"
#include "core/message.hpp"
#include "device/cuda_plugin.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

std::unique_ptr<Communicator> open_gpu_communicator(Device& device, Mailbox& mailbox,
                                                    Communicator& host,
                                                    std::span<std::byte> staging, bool use_nccl) {
  if (!use_nccl) return open_staged_communicator(device, mailbox, host, staging);
  const auto broadcast = [&host, staging](std::span<std::byte> message, Group group) {
    ensure(message.size() <= staging.size());
    std::vector<std::size_t> bytes{message.size()};
    bytes.resize(group.size);
    std::ranges::copy(message, staging.begin());
    const Gathering item{staging.data(), staging.data(), bytes};
    host.gather({&item, 1}, group);
    std::ranges::copy(staging.first(message.size()), message.begin());
  };
  const auto watched = [&mailbox](const auto& wait) { mailbox.wait_outside(wait); };
  const ProxyQueues* proxy_queues = mailbox.control().proxy_queues();
  const NcclGroup team{mailbox.rank(), mailbox.team_size(), broadcast, watched,
                       proxy_queues && proxy_queues->compresses()};
  return static_cast<const NcclEntry*>(cuda_plugin.symbol("tutti_nccl_entry"))->open(device, team);
}

}  // namespace tutti::detail
