#include "collectives/gpu.hpp"

#include <algorithm>
#include <vector>

#include "collectives/nccl/group.hpp"
#include "collectives/staged.hpp"
#include "core/message.hpp"
#include "device/cuda_plugin.hpp"
#include "shmem/gate.hpp"

namespace tutti::detail {
namespace {

const NcclEntry& nccl_entry() {
  return *static_cast<const NcclEntry*>(cuda_plugin.symbol("tutti_nccl_entry"));
}

}  // namespace

bool has_nccl() { return nccl_entry().installed(); }

std::unique_ptr<Communicator> open_gpu_communicator(Device& device, Mailbox& mailbox,
                                                    Communicator& host,
                                                    std::span<std::byte> staging, bool own_gpus) {
  if (own_gpus) {
    const int size = mailbox.team_size();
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
    const Gate* gate = mailbox.board().gate();
    const NcclGroup team{mailbox.rank(), size, broadcast, watched, gate && gate->compresses()};
    if (auto nccl = nccl_entry().open(device, team)) return nccl;
  }
  return open_staged_communicator(device, mailbox, host, staging);
}

}  // namespace tutti::detail
