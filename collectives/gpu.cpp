#include "collectives/gpu.hpp"

#include <algorithm>
#include <vector>

#include "collectives/nccl/bootstrap.hpp"
#include "core/message.hpp"
#include "device/cuda_plugin.hpp"
#include "shmem/proxy_queues.hpp"

namespace tutti::detail {

std::unique_ptr<Communicator> open_gpu_communicator(Device& device, Mailbox& mailbox,
                                                    Communicator& cpu_comm,
                                                    std::span<std::byte> staging, bool use_nccl) {
  if (!use_nccl) return open_staged_communicator(device, mailbox, cpu_comm, staging);
  const auto broadcast = [&cpu_comm, staging](std::span<std::byte> message, Group group) {
    ensure(message.size() <= staging.size());
    std::vector<std::size_t> bytes{message.size()};
    bytes.resize(group.size);
    std::ranges::copy(message, staging.begin());
    const GatherItem item{staging.data(), staging.data(), bytes};
    cpu_comm.gather({&item, 1}, group);
    std::ranges::copy(staging.first(message.size()), message.begin());
  };
  const auto wait_polling = [&mailbox](const auto& wait) { mailbox.wait_polling(wait); };
  const ProxyQueues* proxy_queues = mailbox.control().proxy_queues();
  const NcclBootstrap bootstrap{mailbox.rank(), mailbox.team_size(), broadcast, wait_polling,
                                proxy_queues && proxy_queues->compresses()};
  return static_cast<const NcclEntry*>(cuda_plugin.symbol("tutti_nccl_entry"))
      ->open(device, bootstrap);
}

}  // namespace tutti::detail
